frame_sources += files(
  'fields.cpp',
  'flow_hash.cpp',
  'fragments.cpp',
  'headers.cpp',
  'link_control.cpp',
)
