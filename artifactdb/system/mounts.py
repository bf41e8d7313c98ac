"""What kind of file system a path is on, from the kernel's mount table.

SQLite's write-ahead log needs memory that all of a file's users share, so it is unsafe on any file system
that other hosts see too. The rollback journal is safe there only if the locks reach those hosts. A type
that is not known to be local is taken to be shared, with the locks that POSIX asks for.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from artifactdb.system.interrupts import pass_on

TABLE = Path("/proc/self/mountinfo")

_Options = set[str]


def _nfs_locks(options: _Options) -> bool:
    return not options & {"nolock", "local_lock=all", "local_lock=flock", "local_lock=posix"}


# Each type that is shared between machines, and whether its locks are too, given the mount's options.
_SHARED: dict[str, Callable[[_Options], bool]] = {
    **dict.fromkeys(("nfs", "nfs4"), _nfs_locks),
    **dict.fromkeys(("cifs", "smb3"), lambda options: not options & {"nobrl", "nolock"}),
    "lustre": lambda options: "flock" in options,
    "gfs2": lambda options: not options & {"localflocks", "lockproto=lock_nolock"},
    **dict.fromkeys(("ceph", "fuse.ceph-fuse", "gpfs", "panfs", "wekafs"), lambda options: True),
    # For these it depends on settings that the table does not show.
    **dict.fromkeys(("afs", "beegfs", "coda", "cvfs", "dvs", "ocfs2", "pvfs2", "smbfs"), lambda options: False),
    # Folders that a virtual machine shares with its host.
    **dict.fromkeys(("9p", "drvfs", "fakeowner", "prl_fs", "vboxsf", "virtiofs", "vmhgfs"), lambda options: False),
}
_LOCAL = {
    # Disks.
    *("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "jfs", "nilfs2", "reiserfs", "xfs", "zfs"),
    *("apfs", "exfat", "fuseblk", "hfsplus", "msdos", "ntfs", "ntfs3", "ufs", "vfat"),
    # Flash, encrypted folders and read-only images.
    *("jffs2", "ubifs", "yaffs2", "ecryptfs", "cramfs", "erofs", "iso9660", "squashfs", "udf"),
    # Memory.
    *("devtmpfs", "hugetlbfs", "proc", "ramfs", "rootfs", "sysfs", "tmpfs"),
    # The roots of containers, of gVisor's sandboxes and of WSL 1.
    *("aufs", "overlay", "overlayfs", "shiftfs", "simfs", "gofer", "goferfs", "lxfs", "wslfs"),
    *("fuse.fuse-overlayfs", "fuse.squashfuse", "fuse.squashfuse_ll"),
}


class Mount(NamedTuple):
    # As the table has it, such as "ext4", "nfs4" or "fuse.sshfs"; "unknown" if the table cannot be read.
    type: str
    point: Path
    # False only for a type that is known to be local, or without a table.
    is_network: bool
    # True for a local file system, which has no other hosts to reach.
    locks_reach_other_hosts: bool


def mount_of(path: str | os.PathLike[str]) -> Mount:
    """The mount that holds `path`, which need not exist."""
    # Resolving comes first, since it makes an automounter mount the folders on the way.
    resolved = os.fsencode(os.path.realpath(path))
    try:
        fields = _topmost(TABLE.read_bytes(), resolved)
    except OSError as error:
        pass_on(error)
        fields = None
    if fields is None:
        return Mount("unknown", Path("/"), is_network=False, locks_reach_other_hosts=True)
    # The source, between the type and the options, may be empty.
    kind, *_, options = os.fsdecode(fields[5].partition(b" - ")[2]).split(" ")
    point = Path(os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), fields[4])))
    if kind in _SHARED:
        return Mount(kind, point, True, _SHARED[kind](set(options.split(","))))
    if kind in _LOCAL:
        return Mount(kind, point, is_network=False, locks_reach_other_hosts=True)
    # Anything may be behind FUSE, and by default its locks stay in this kernel.
    return Mount(kind, point, is_network=True, locks_reach_other_hosts=kind.partition(".")[0] != "fuse")


def _topmost(table: bytes, path: bytes) -> list[bytes] | None:
    """The line that serves `path`, as its id, parent's id, device, root, mount point and the rest."""
    names = re.sub(rb"[ \t\n\\]", lambda character: b"\\%03o" % character[0][0], path).split(b"/")
    points = {b"/".join(names[:count]) or b"/" for count in range(1, len(names) + 1)}
    lines = (line.split(b" ", 5) for line in table.split(b"\n"))
    on_the_way = {fields[0]: fields for fields in lines if len(fields) == 6 and fields[4] in points}
    # The table is in no useful order, and a mount hides all that was mounted on or below its folder before.
    found = None
    above = [fields for fields in on_the_way.values() if fields[1] not in on_the_way or fields[1] == fields[0]]
    while above:
        found = min(reversed(above), key=lambda fields: len(fields[4]))
        above = [fields for fields in on_the_way.values() if fields[1] == found[0] and fields is not found]
    return found
