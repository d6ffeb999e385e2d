verbs_driver_dep = declare_dependency()
