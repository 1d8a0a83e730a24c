# The core for 64-bit Arm, behind a pipe in place of Python. `make test-arm` drives it.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(npuserve_arm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_BUILD_TYPE Release)
set(core ../../engine/csrc)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${core}/*.cpp)
list(FILTER sources EXCLUDE REGEX bindings.cpp)
add_executable(driver driver.cpp ${sources})
target_include_directories(driver PRIVATE ${core})
target_compile_options(driver PRIVATE -Wall -Wextra)
target_link_libraries(driver PRIVATE Threads::Threads -static)

include(${core}/kernels.cmake)
add_kernels(driver)
