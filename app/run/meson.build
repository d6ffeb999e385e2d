run_deps = [
  capture_dep,
  config_dep,
  control_dep,
  devices_dep,
  metrics_dep,
  top_dep,
  dependency('hwloc', include_type: 'system'),
  dependency('libsystemd', include_type: 'system'),
]

run_dep = declare_dependency(
  link_with: static_library('run',
    'appliance.cpp',
    'clock.cpp',
    'link_propagation.cpp',
    'log.cpp',
    'placement.cpp',
    'ports.cpp',
    'privileges.cpp',
    'reload_guard.cpp',
    'reloader.cpp',
    'run.cpp',
    'signals.cpp',
    'supervisor.cpp',
    'topology.cpp',
    'workers.cpp',
    dependencies: run_deps,
  ),
  dependencies: run_deps,
)
app_deps += run_dep
