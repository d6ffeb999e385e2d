planning_sources += files('matches.cpp', 'overlap.cpp', 'steering.cpp')
