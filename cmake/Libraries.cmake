# Finds the system's libraries. Sets stash_libraries for linking, and stash_link_flags for pkg-config.

set(stash_libraries m pthread)
set(stash_link_flags "-lm -lpthread")

function(stash_use name header library package required)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  option(STASH_WITH_${name} "Use ${package} if it is found" ON)
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY AND (required OR STASH_WITH_${name}))
    target_compile_definitions(stash_objects PRIVATE STASH_HAVE_${name})
    target_include_directories(stash_objects SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
    set(stash_libraries ${${name}_LIBRARY} ${stash_libraries} PARENT_SCOPE)
    set(stash_link_flags "-l${library} ${stash_link_flags}" PARENT_SCOPE)
  elseif(required)
    message(FATAL_ERROR "${header} or its library was not found: install ${package}")
  else()
    message(STATUS "Building without ${package}")
  endif()
endfunction()

stash_use(ZLIB zlib.h z zlib1g-dev ON)
stash_use(LIBYAML yaml.h yaml libyaml-dev ${STASH_REQUIRE_ALL})
stash_use(LIBURING liburing.h uring liburing-dev ${STASH_REQUIRE_ALL})
