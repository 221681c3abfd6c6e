//! The system calls that a sandboxed task may not make.
//!
//! They are about those that Docker's default profile denies. As there, a capability that the
//! operator has allowed opens the calls that it is for.

use std::collections::BTreeMap;
use std::io;

use rustix::thread::CapabilitySet as Caps;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

/// The newest call that the lists below have been checked against, `removexattrat`. Later ones seem
/// not to exist, so a new kernel opens nothing. That also shuts out x32, whose numbers are far above.
const NEWEST_REVIEWED: u32 = 466;

/// The `libc` crate lacks this for musl on aarch64.
const KEXEC_FILE_LOAD: i64 = if cfg!(target_arch = "x86_64") { 320 } else { 294 };

/// Calls that fail unless the task has one of the capabilities beside them.
const DENIED: &[(Caps, &[i64])] = &[
    (
        Caps::empty(),
        &[
            libc::SYS_add_key,
            libc::SYS_keyctl,
            libc::SYS_request_key,
            libc::SYS_io_uring_enter,
            libc::SYS_io_uring_register,
            libc::SYS_io_uring_setup,
            libc::SYS_kexec_load,
            KEXEC_FILE_LOAD,
            libc::SYS_migrate_pages,
            libc::SYS_move_pages,
            libc::SYS_nfsservctl,
            libc::SYS_swapoff,
            libc::SYS_swapon,
            libc::SYS_userfaultfd,
        ],
    ),
    #[cfg(target_arch = "x86_64")]
    (Caps::empty(), &[libc::SYS__sysctl, libc::SYS_sysfs, libc::SYS_uselib, libc::SYS_ustat]),
    (
        Caps::SYS_ADMIN,
        &[
            libc::SYS_fanotify_init,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
            libc::SYS_fsopen,
            libc::SYS_fspick,
            libc::SYS_lookup_dcookie,
            libc::SYS_mount,
            libc::SYS_mount_setattr,
            libc::SYS_move_mount,
            libc::SYS_open_tree,
            libc::SYS_pivot_root,
            libc::SYS_quotactl,
            libc::SYS_quotactl_fd,
            libc::SYS_setdomainname,
            libc::SYS_sethostname,
            libc::SYS_setns,
            libc::SYS_umount2,
            libc::SYS_unshare,
        ],
    ),
    (Caps::SYS_ADMIN.union(Caps::BPF), &[libc::SYS_bpf]),
    (Caps::SYS_ADMIN.union(Caps::PERFMON), &[libc::SYS_perf_event_open]),
    (Caps::SYS_ADMIN.union(Caps::SYSLOG), &[libc::SYS_syslog]),
    (Caps::DAC_READ_SEARCH, &[libc::SYS_open_by_handle_at]),
    (Caps::SYS_BOOT, &[libc::SYS_reboot]),
    (Caps::SYS_CHROOT, &[libc::SYS_chroot]),
    (Caps::SYS_MODULE, &[libc::SYS_delete_module, libc::SYS_finit_module, libc::SYS_init_module]),
    (
        Caps::SYS_NICE,
        &[
            libc::SYS_get_mempolicy,
            libc::SYS_mbind,
            libc::SYS_set_mempolicy,
            libc::SYS_set_mempolicy_home_node,
        ],
    ),
    (Caps::SYS_PACCT, &[libc::SYS_acct]),
    (Caps::SYS_PTRACE, &[libc::SYS_kcmp, libc::SYS_pidfd_getfd, libc::SYS_process_madvise]),
    #[cfg(target_arch = "x86_64")]
    (Caps::SYS_RAWIO, &[libc::SYS_ioperm, libc::SYS_iopl]),
    (Caps::SYS_TIME, &[libc::SYS_clock_settime, libc::SYS_settimeofday]),
    (Caps::SYS_TTY_CONFIG, &[libc::SYS_vhangup]),
];

/// The flags of `clone` that make a namespace. In a user namespace a task would have every capability.
const NEW_NAMESPACES: [i32; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];

/// The kernel's ciphers, and the way to a virtual machine's host, which no namespace confines.
const DENIED_SOCKETS: [i32; 2] = [libc::AF_ALG, libc::AF_VSOCK];

/// Linux and 32-bit Linux, each also with an old `uname`; and -1, which only asks.
const PERSONALITIES: [i32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, -1];

/// A compiled filter. A call by another architecture's entry, such as a 32-bit one, ends the process.
pub(super) struct Filter(BpfProgram);

impl Filter {
    pub(super) fn for_task_with(capabilities: Caps) -> io::Result<Self> {
        compile(capabilities)
            .map(Self)
            .map_err(|error| io::Error::other(format!("cannot make the seccomp filter: {error}")))
    }

    /// Only makes system calls, so it is safe after a fork.
    pub(super) fn apply(&self) -> io::Result<()> {
        seccompiler::apply_filter(&self.0).map_err(|_| io::Error::last_os_error())
    }
}

fn compile(capabilities: Caps) -> Result<BpfProgram, BackendError> {
    let denied = DENIED.iter().filter(|(opening, _)| !capabilities.intersects(*opening));
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> =
        denied.flat_map(|(_, calls)| *calls).map(|&call| (call, Vec::new())).collect();

    let sockets = DENIED_SOCKETS.map(|family| rule([(SeccompCmpOp::Eq, family)]));
    rules.insert(libc::SYS_socket, sockets.into_iter().collect::<Result<_, _>>()?);
    let other_personality = rule(PERSONALITIES.map(|allowed| (SeccompCmpOp::Ne, allowed)))?;
    rules.insert(libc::SYS_personality, vec![other_personality]);

    let mut program = Vec::from(missing_if(libc::BPF_JGT, NEWEST_REVIEWED));
    if !capabilities.contains(Caps::SYS_ADMIN) {
        let has = |flag: i32| rule([(SeccompCmpOp::MaskedEq(flag.cast_unsigned().into()), flag)]);
        let namespaces = NEW_NAMESPACES.into_iter().map(has);
        rules.insert(libc::SYS_clone, namespaces.collect::<Result<_, _>>()?);
        // Its flags are in memory, which a filter cannot read. Libraries then fall back to `clone`.
        program.extend(missing_if(libc::BPF_JEQ, libc::SYS_clone3 as u32));
    }
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture)?;
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program)
}

/// Matches a call whose first argument passes all the comparisons.
fn rule<const N: usize>(all: [(SeccompCmpOp, i32); N]) -> Result<SeccompRule, BackendError> {
    let conditions = all.into_iter().map(|(comparison, value)| {
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, value.cast_unsigned().into())
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}

/// Answers `ENOSYS` if the call's number compares so. `seccompiler` has no ranges and one answer.
fn missing_if(comparison: u32, number: u32) -> [sock_filter; 3] {
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | comparison | libc::BPF_K, 1, number),
        instruction(
            libc::BPF_RET | libc::BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned(),
        ),
    ]
}
