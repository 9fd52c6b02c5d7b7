cmake_minimum_required(VERSION 3.18)
project(proflens LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "proflens needs Linux on x86-64 or aarch64: it reads ELF tables to see allocations.")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/core/*.cpp native/interpose/*.cpp native/python/*.cpp)
python_add_library(_native MODULE WITH_SOABI ${sources})
target_include_directories(_native PRIVATE native)
target_compile_features(_native PRIVATE cxx_std_17)
target_compile_options(_native PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-cast-function-type)
# Most of the time of a build would go into parsing these again and again.
target_precompile_headers(_native PRIVATE
  <algorithm> <atomic> <map> <memory> <mutex> <optional> <set> <string> <vector>)
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Other libraries keep pointers to our wrappers, so the extension must never be unloaded.
target_link_options(_native PRIVATE
  "LINKER:-z,nodelete" "LINKER:-z,now" "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

set(PROFLENS_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
if(PROFLENS_SANITIZE)
  target_compile_options(_native PRIVATE -fsanitize=${PROFLENS_SANITIZE} -fno-sanitize-recover=all -g)
  target_link_options(_native PRIVATE -fsanitize=${PROFLENS_SANITIZE})
endif()

install(TARGETS _native DESTINATION proflens/recorder)
