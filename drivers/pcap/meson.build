pcap_dep = dependency('libpcap', include_type: 'system')

pcap_driver_dep = declare_dependency(
  link_with: static_library('pcap_driver',
    'port.cpp',
    'reader.cpp',
    'record_pool.cpp',
    'writer.cpp',
    dependencies: [pipeline_dep, pcap_dep, threads_dep],
  ),
  dependencies: [pipeline_dep, threads_dep],
)
