//! The devices that a task may make and open, as rules for either version of cgroups.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use super::set;
use crate::DeviceAccess;

/// With the numbers that a device program is given for them.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Block = 1,
    Character = 2,
}

/// One device, or without a minor number all of a driver's.
#[derive(Clone, Copy, Debug)]
pub(in crate::driver) struct Device {
    kind: Kind,
    major: u32,
    minor: Option<u32>,
    access: DeviceAccess,
}

impl Device {
    /// What every sandbox has in `/dev`.
    pub(in crate::driver) const USUAL: [Self; 8] = [
        Self::character(1, Some(3)), // null
        Self::character(1, Some(5)), // zero
        Self::character(1, Some(7)), // full
        Self::character(1, Some(8)), // random
        Self::character(1, Some(9)), // urandom
        Self::character(5, Some(0)), // tty
        Self::character(5, Some(2)), // ptmx
        Self::character(136, None),  // pts/*
    ];

    const fn character(major: u32, minor: Option<u32>) -> Self {
        Self { kind: Kind::Character, major, minor, access: DeviceAccess::ALL }
    }

    pub(in crate::driver) fn at(path: &Path, access: DeviceAccess) -> io::Result<Self> {
        let found = path.metadata()?;
        let kind = match found.file_type() {
            kind if kind.is_char_device() => Kind::Character,
            kind if kind.is_block_device() => Kind::Block,
            _ => return Err(io::Error::other("it is not a device")),
        };
        let number = found.rdev();
        let minor = Some(rustix::fs::minor(number));
        Ok(Self { kind, major: rustix::fs::major(number), minor, access })
    }
}

/// Under version 1, where the controller keeps a list.
pub(super) fn write_rules(cgroup: &Path, allowed: &[Device]) -> io::Result<()> {
    set(cgroup, "devices.deny", "a")?;
    allowed.iter().try_for_each(|Device { kind, major, minor, access }| {
        let kind = match kind {
            Kind::Block => 'b',
            Kind::Character => 'c',
        };
        let minor = minor.map_or("*".into(), |minor| minor.to_string());
        set(cgroup, "devices.allow", format!("{kind} {major}:{minor} {access}"))
    })
}

/// Under version 2, where a BPF program decides. The cgroup keeps it until it is removed.
pub(super) fn attach_program(cgroup: &Path, allowed: &[Device]) -> io::Result<()> {
    let attach = || {
        let program = load(&program(allowed))?;
        let folder = File::open(cgroup)?;
        let attributes = AttachAttributes {
            target: folder.as_raw_fd(),
            program: program.as_raw_fd(),
            attach_type: BPF_CGROUP_DEVICE,
            flags: BPF_F_ALLOW_MULTI,
        };
        // SAFETY: these are the attributes of that command, and they hold no pointer.
        unsafe { bpf(BPF_PROG_ATTACH, &attributes) }.map(drop)
    };
    attach().map_err(|error: io::Error| {
        let text = format!("cannot attach a device program to {}: {error}", cgroup.display());
        io::Error::new(error.kind(), text)
    })
}

// From the kernel's `linux/bpf.h`.
const BPF_PROG_LOAD: libc::c_int = 5;
const BPF_PROG_ATTACH: libc::c_int = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
const BPF_F_ALLOW_MULTI: u32 = 2;
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const JUMP_IF_ANY_BIT: u8 = 0x45;
const ACCESS_MKNOD: u32 = 1 << 16;
const ACCESS_READ: u32 = 2 << 16;
const ACCESS_WRITE: u32 = 4 << 16;
const EXIT: u8 = 0x95;

/// `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// The start of `union bpf_attr`, as `BPF_PROG_LOAD` reads it.
#[repr(C)]
struct LoadAttributes {
    program_type: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

/// The start of `union bpf_attr`, as `BPF_PROG_ATTACH` reads it.
#[repr(C)]
struct AttachAttributes {
    target: i32,
    program: i32,
    attach_type: u32,
    flags: u32,
}

/// Returns 1 for an access that `allowed` has, and else 0.
fn program(allowed: &[Device]) -> Vec<Instruction> {
    const RESULT: u8 = 0;
    const CONTEXT: u8 = 1;
    const KIND: u8 = 2;
    const MAJOR: u8 = 3;
    const MINOR: u8 = 4;
    const ACCESS: u8 = 5;
    let instruction = |code, target: u8, source: u8, offset, value| {
        let is_little = cfg!(target_endian = "little");
        let registers = if is_little { source << 4 | target } else { target << 4 | source };
        Instruction { code, registers, offset, value }
    };
    let exit = |result| [instruction(MOVE, RESULT, 0, 0, result), instruction(EXIT, 0, 0, 0, 0)];

    // The context is three words: the access above the kind, the major number and the minor one.
    let mut program = vec![
        instruction(LOAD_WORD, KIND, CONTEXT, 0, 0),
        instruction(AND, KIND, 0, 0, 0xffff),
        instruction(LOAD_WORD, MAJOR, CONTEXT, 4, 0),
        instruction(LOAD_WORD, MINOR, CONTEXT, 8, 0),
        instruction(LOAD_WORD, ACCESS, CONTEXT, 0, 0),
    ];
    for device in allowed {
        let DeviceAccess { read, write, mknod } = device.access;
        let denied = [(read, ACCESS_READ), (write, ACCESS_WRITE), (mknod, ACCESS_MKNOD)];
        let denied: u32 = denied.iter().filter(|(is_allowed, _)| !is_allowed).map(|it| it.1).sum();
        let mut tests = vec![
            (JUMP_UNLESS_EQUAL, KIND, device.kind as u32),
            (JUMP_UNLESS_EQUAL, MAJOR, device.major),
        ];
        tests.extend(device.minor.map(|minor| (JUMP_UNLESS_EQUAL, MINOR, minor)));
        tests.extend((denied != 0).then_some((JUMP_IF_ANY_BIT, ACCESS, denied)));
        while let Some((jump, register, value)) = tests.pop() {
            // Over the remaining tests and the exit, to the next device.
            let offset = tests.len() as i16 + 2;
            program.push(instruction(jump, register, 0, offset, value));
        }
        program.extend(exit(1));
    }
    program.extend(exit(0));
    program
}

fn load(program: &[Instruction]) -> io::Result<OwnedFd> {
    let attributes = LoadAttributes {
        program_type: BPF_PROG_TYPE_CGROUP_DEVICE,
        count: program.len().try_into().map_err(io::Error::other)?,
        instructions: program.as_ptr().expose_provenance() as u64,
        licence: c"MIT".as_ptr().expose_provenance() as u64,
    };
    // SAFETY: these are the attributes of that command, what they point to outlives the call, and
    // its result is a new descriptor.
    unsafe { bpf(BPF_PROG_LOAD, &attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// # Safety
///
/// `attributes` must be what `command` takes, with valid pointers.
unsafe fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    let pointer = std::ptr::from_ref(attributes);
    // SAFETY: the size is that of `attributes`, and the caller answers for their content.
    match unsafe { libc::syscall(libc::SYS_bpf, command, pointer, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
