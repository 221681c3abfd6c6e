//! A network namespace that a mount on a file keeps alive.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

use crate::blocking::unblock;

const NSFS_MAGIC: i64 = 0x6e73_6673;

pub(super) fn is_alive(file: &Path) -> bool {
    rustix::fs::statfs(file).is_ok_and(|found| found.f_type as i128 == NSFS_MAGIC.into())
}

/// A thread of its own, since it does not come back from the namespace that `work` moves it to.
async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    unblock(move || {
        std::thread::spawn(work).join().map_err(|_| io::Error::other("a thread has failed"))?
    })
    .await
}

pub(super) async fn create(file: &Path) -> io::Result<()> {
    let file = file.to_owned();
    apart(move || {
        File::create(&file)?;
        // SAFETY: only sharing of the descriptor table could upset other threads, and that stays.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
        raise_loopback()?;
        Ok(mount_bind("/proc/thread-self/ns/net", &file)?)
    })
    .await
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros are a valid `ifreq`, and the call only reads it.
    let failed = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[0] = b'l' as _;
        request.ifr_name[1] = b'o' as _;
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(super) fn release(file: &Path) -> io::Result<()> {
    if is_alive(file) {
        Ok(unmount(file, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?)
    } else {
        Ok(())
    }
}
