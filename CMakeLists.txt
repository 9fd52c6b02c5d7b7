cmake_minimum_required(VERSION 3.18)
project(proflens LANGUAGES NONE)

include(native/prerequisites.cmake)
if(NOT can_record)
  message(WARNING "proflens is built without its recorder, which needs glibc and a 64-bit Python.")
  return()
endif()
find_package(Threads REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(native)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-cast-function-type)

set(PROFLENS_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
if(PROFLENS_SANITIZE)
  # Unoptimised, no access escapes the checks, and the build takes a third of the time.
  add_compile_options(-fsanitize=${PROFLENS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O0 -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # Beside the address sanitizer, the shared libubsan of GCC ignores log_path.
  add_link_options(-fsanitize=${PROFLENS_SANITIZE} $<$<CXX_COMPILER_ID:GNU>:-static-libubsan>)
endif()

# This part never sees Python's headers, so a compiler cache can share it between Python versions.
file(GLOB core_sources CONFIGURE_DEPENDS native/support/*.cpp native/platform/*.cpp native/profile/*.cpp
  native/log/*.cpp native/sampler/*.cpp native/tracer/*.cpp native/memory/*.cpp native/hooks/*.cpp
  native/resident/*.cpp native/steps/*.cpp)
add_library(core OBJECT ${core_sources})

file(GLOB python_sources CONFIGURE_DEPENDS native/cpython/*.cpp native/inspector/*.cpp native/torch/*.cpp
  native/bindings/*.cpp)
python_add_library(_native MODULE WITH_SOABI ${python_sources})
target_link_libraries(_native PRIVATE core Threads::Threads ${CMAKE_DL_LIBS})
# Other libraries keep pointers to our wrappers, so the extension must never be unloaded.
target_link_options(_native PRIVATE
  "LINKER:-z,nodelete" "LINKER:-z,now" "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

option(PROFLENS_QUICK "Leave what differs between Pythons unoptimised, which halves the time of a test build" OFF)
if(PROFLENS_QUICK)
  target_compile_options(_native PRIVATE -O0)
endif()

# Most of the time of a build would go into parsing these again and again.
foreach(target core _native)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <atomic> <map> <memory> <mutex> <optional> <set> <string> <vector>)
endforeach()

option(PROFLENS_TESTS "Also build the tests of the core, which need GoogleTest" OFF)
if(PROFLENS_TESTS)
  add_subdirectory(native/tests)
endif()

install(TARGETS _native DESTINATION proflens/recorder)
install(FILES src/proflens/jobs/bootstrap/proflens.pth DESTINATION .)
