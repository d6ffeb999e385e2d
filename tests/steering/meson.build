steering_tests = files('plan_test.cpp')
steering_deps = [classify_reference_dep, gtest_dep, gmock_dep]
if get_option('verbs').allowed()
  steering_tests += files('agreement_test.cpp')
  steering_deps = [softnic_dep, verbs_harness_dep, contract_dep, steering_deps]
endif

test('steering', executable('steering_test', steering_tests, dependencies: steering_deps), timeout: 300)
