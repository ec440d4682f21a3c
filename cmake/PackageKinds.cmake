# CPack reads this once for each kind. The .deb depends on the libraries that the tarball carries.
if(CPACK_GENERATOR STREQUAL TGZ)
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build_folder} qlinear libraries /)
endif()
