//! Telling local file systems from those that other machines may be using too.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{fstatfs, major, minor};

/// The name of the file system under `path`, if other machines may be using it too.
pub fn network_file_system(path: &Path) -> io::Result<Option<String>> {
    let file = File::open(path)?;
    let name = match fstatfs(&file)?.f_type as u32 {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x0102_1997 if mount_of(&file)?.is_some_and(|mount| mount.is_gvisors()) => return Ok(None),
        0x0102_1997 => "9P",
        0x00c3_6400 => "Ceph",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x7375_7245 => "Coda",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x786f_4256 => "vboxsf",
        0x6573_5546 => return remote_fuse_type(&file),
        _ => return Ok(None),
    };
    Ok(Some(name.into()))
}

/// FUSE can hide anything, so only the types that are known to be local pass.
fn remote_fuse_type(file: &File) -> io::Result<Option<String>> {
    let name = mount_of(file)?.map_or("fuse".into(), |mount| mount.kind);
    Ok((!["fuseblk", "fuse.fuse-overlayfs"].contains(&&*name)).then_some(name))
}

struct Mount {
    kind: String,
    options: String,
}

impl Mount {
    /// gVisor shows the host's own disks as 9P, with options that Linux's 9P does not have.
    fn is_gvisors(&self) -> bool {
        let is_its_own =
            |option: &str| option.starts_with("dcache=") || option == "disable_fifo_open";
        self.options.split(',').any(is_its_own)
    }
}

fn mount_of(file: &File) -> io::Result<Option<Mount>> {
    let device = file.metadata()?.dev();
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = fs::read("/proc/self/mountinfo")?;
    let parse = |line: &str| {
        let mut fields = line.split_once(" - ")?.1.split(' ').map(String::from);
        Some(Mount { kind: fields.next()?, options: fields.nth(1)? })
    };
    let is_its_line = |line: &&str| line.split(' ').nth(2) == Some(&device);
    Ok(String::from_utf8_lossy(&mounts).lines().find(is_its_line).and_then(parse))
}
