/* A preloaded library that kills its process just before a chosen change to a file. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static int changes_left = -1;

void die_after(int changes) { changes_left = changes; }

static void count(void) {
  if (changes_left >= 0 && changes_left-- == 0) raise(SIGKILL);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
  count();
  return syscall(SYS_pwrite64, file, data, size, offset);
}

int ftruncate64(int file, off64_t size) {
  count();
  return syscall(SYS_ftruncate, file, size);
}

int unlink(const char *path) {
  count();
  return unlinkat(AT_FDCWD, path, 0);
}
