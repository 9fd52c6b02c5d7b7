find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(native_tests ${test_sources})
target_link_libraries(native_tests PRIVATE core GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
# The tests take far longer to compile than to run.
target_compile_options(native_tests PRIVATE -O0)
set_target_properties(native_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
