# Finds the compiler and Python, or ends the install with a sentence that says what is missing.
# pyproject.toml sorts out the platforms that have no recorder, except those that only a compiler can tell.

function(refuse reason)
  message(FATAL_ERROR "proflens cannot be installed: ${reason}")
endfunction()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # look again next time
  refuse("it needs a C++17 compiler, and found none that works. Install g++, or name one in CXX.")
endif()
enable_language(CXX)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ features.h has_glibc)
if(NOT has_glibc OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(can_record OFF)
  return()
endif()
set(can_record ON)

find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  refuse("it needs the headers of ${Python_EXECUTABLE}. Install them; the package is often named python3-dev.")
endif()
