cmake_minimum_required(VERSION 3.16)
project(take C)

find_package(arraystash REQUIRED)
add_executable(take take.c)
target_link_libraries(take PRIVATE arraystash::arraystash) # or arraystash::arraystash_static
