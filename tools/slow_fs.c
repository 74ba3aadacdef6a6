/* A stand-in for Lustre: a read-only view of a folder that adds 1 ms to each operation.
 * As a Lustre client does, the kernel keeps names, missing names, attributes and data once it has them.
 * Usage: slow_fs FOLDER MOUNTPOINT. When it is unmounted, it prints the operations and the bytes that it has served. */
#define FUSE_USE_VERSION 35
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static int root;
static atomic_long operations, bytes;

/* Count and delay an operation, and return its path below the root. */
static const char *begin(const char *path) {
  operations++;
  usleep(1000);
  return path[1] ? path + 1 : ".";
}

static void *init(struct fuse_conn_info *connection, struct fuse_config *config) {
  config->entry_timeout = config->negative_timeout = config->attr_timeout = 3600;
  config->kernel_cache = config->use_ino = 1;
  connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
  return NULL;
}

static int get_attributes(const char *path, struct stat *status, struct fuse_file_info *file) {
  return fstatat(root, begin(path), status, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
}

static int read_link(const char *path, char *target, size_t size) {
  ssize_t length = readlinkat(root, begin(path), target, size - 1);
  if (length < 0) return -errno;
  target[length] = 0;
  return 0;
}

static int list_folder(const char *path, void *listing, fuse_fill_dir_t add, off_t offset, struct fuse_file_info *file,
                       enum fuse_readdir_flags flags) {
  DIR *folder = fdopendir(openat(root, begin(path), O_RDONLY | O_DIRECTORY));
  if (!folder) return -errno;
  for (struct dirent *entry; (entry = readdir(folder));) {
    struct stat status = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
    add(listing, entry->d_name, &status, 0, 0);
  }
  return closedir(folder);
}

static int open_file(const char *path, struct fuse_file_info *file) {
  int descriptor = openat(root, begin(path), O_RDONLY);
  if (descriptor < 0) return -errno;
  file->fh = descriptor;
  return 0;
}

static int read_file(const char *path, char *data, size_t size, off_t offset, struct fuse_file_info *file) {
  begin(path);
  ssize_t length = pread(file->fh, data, size, offset);
  if (length < 0) return -errno;
  bytes += length;
  return length;
}

static int close_file(const char *path, struct fuse_file_info *file) {
  begin(path);
  return close(file->fh);
}

int main(int count, char **words) {
  struct fuse_operations handlers = {.init = init, .getattr = get_attributes, .readlink = read_link,
                                     .readdir = list_folder, .open = open_file, .read = read_file, .release = close_file};
  char *arguments[] = {words[0], "-f", "-o", "ro,max_threads=64,max_idle_threads=64", words[2]};
  root = open(words[1], O_RDONLY | O_DIRECTORY);
  int code = fuse_main(5, arguments, &handlers, NULL);
  printf("%ld %ld\n", operations, bytes);
  return code;
}
