# The site's libraries for parallel I/O, which a recipe in extras.yaml names under `libraries`.
#   header, file: what the library's two folders must hold.
#   settings: the header that tells one build of the library from another, and that has version_macro.
#   folders: pairs of variables that name the headers' folder and the library's folder.
#   roots: variables that name the folder above both. Modules usually set one of them.
#   parallel_macro, parallel_function, parallel_header: only a library that was built for MPI has them.
#   parts: optional parts of the library that the extras need, each with its file.
#   built_on: the rows whose very libraries this one must load.

hdf5:
  title: HDF5
  header: hdf5.h
  file: libhdf5.so
  settings: H5pubconf.h
  version_macro: H5_PACKAGE_VERSION
  folders: [[HDF5_INCLUDEDIR, HDF5_LIBDIR], [HDF5_INCDIR, HDF5_LIBDIR]]
  roots: [HDF5_DIR, HDF5_ROOT, HDF5_HOME, EBROOTHDF5]
  parallel_macro: H5_HAVE_PARALLEL
  parallel_function: H5Pset_fapl_mpio
  parts: {high-level library: libhdf5_hl.so}  # Spack leaves it out without +hl

netcdf:
  title: netCDF
  header: netcdf.h
  file: libnetcdf.so
  settings: netcdf_meta.h
  version_macro: NC_VERSION
  folders: [[NETCDF4_INCDIR, NETCDF4_LIBDIR]]
  roots: [NETCDF4_DIR, NETCDF_DIR, NETCDF_C_ROOT, NETCDF_ROOT, NETCDF_HOME, EBROOTNETCDF]
  # NC_HAS_PARALLEL is also set by PnetCDF alone, which cannot write the netCDF-4 format.
  parallel_macro: NC_HAS_PARALLEL4
  parallel_function: nc_create_par
  parallel_header: netcdf_par.h
  built_on: [hdf5]
