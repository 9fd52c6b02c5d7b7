# Finds the compiler and Python, or ends the install with a sentence that says what is missing.

function(refuse reason)
  message(FATAL_ERROR "proflens cannot be installed: ${reason}")
endfunction()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  refuse("it needs Linux on x86-64 or aarch64, and this is ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
function(ask_python answer expression)
  execute_process(COMMAND "${Python_EXECUTABLE}" -I -c "import sys, sysconfig; print(${expression})"
    OUTPUT_VARIABLE printed OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(${answer} "${printed}" PARENT_SCOPE)
endfunction()

ask_python(implementation "sys.implementation.name")
if(NOT implementation STREQUAL "cpython")
  refuse("it needs CPython, and this is ${implementation}.")
endif()
# pip checks this too, unless it is told not to. The engines rely on the layout of CPython's private structures.
if(Python_VERSION VERSION_LESS 3.11 OR Python_VERSION VERSION_GREATER_EQUAL 3.16)
  refuse("it needs Python 3.11 to 3.15, and this is ${Python_VERSION}.")
endif()
ask_python(free_threaded "bool(sysconfig.get_config_var('Py_GIL_DISABLED'))")
if(free_threaded)
  refuse("it needs a Python with a GIL, and this one is free-threaded.")
endif()
ask_python(is_64_bit "sys.maxsize > 2**32")
if(NOT is_64_bit)
  refuse("it needs a 64-bit Python.")
endif()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # look again next time
  refuse("it needs a C++17 compiler, and found none that works. Install g++, or name one in CXX.")
endif()
enable_language(CXX)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ features.h has_glibc)
if(NOT has_glibc)
  refuse("it needs glibc, and the compiler builds for another C library, such as Alpine's musl.")
endif()

find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  refuse("it needs the headers of ${Python_EXECUTABLE}. Install them; the package is often named python3-dev.")
endif()
