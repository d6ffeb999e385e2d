frame_sources += files('checksum.cpp', 'plan_segments.cpp', 'segmenter.cpp')
