//! What a vault got.

use std::fmt;

use snp_mailbox::Platform;

/// The kind of memory in which a vault's keys lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyMemory {
    /// An SEV-SNP guest's private pages. AMD's signature proves this.
    Encrypted,
    /// Memory from `memfd_secret`, which the host's process maps and the kernel does not.
    ///
    /// It is out of swap, of core files and of `/proc/PID/mem`. Only a simulated vault gets it, and only
    /// if the kernel has that call and RLIMIT_MEMLOCK has room for 76 KiB. During a call the key and its
    /// schedule lie on an ordinary stack, which is then wiped.
    Secret,
    /// Ordinary memory of the host's process.
    Ordinary,
}

/// Where a vault's keys are kept. `Display` says who can read them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub(crate) platform: Platform,
    pub(crate) is_page_swap_disabled: bool,
    pub(crate) warnings: Vec<String>,
    pub(crate) key_memory: KeyMemory,
    pub(crate) in_daemon: bool,
    pub(crate) why_no_kvm: Option<String>,
    pub(crate) why_no_snp: Option<String>,
}

impl Protection {
    /// Where the vault runs. Anything short of [`Platform::Snp`] is the host's word.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// Whether these keys open only in guests that have PAGE_SWAP_DISABLE. If not, a host that can also
    /// drop writes on the memory bus can copy one page of such a guest over another, and so take them.
    ///
    /// It is on wherever the host says that it can be. A host can deny that, unless the
    /// [policy](crate::Builder::policy) requires it. It protects only under [`Platform::Snp`].
    pub fn is_page_swap_disabled(&self) -> bool {
        self.is_page_swap_disabled
    }

    /// What the verdict on the guest's report warns of, in sentences, such as fixes that the firmware
    /// lacks, waivers, and a chip whose reports can be forged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The memory that holds the keys.
    pub fn key_memory(&self) -> KeyMemory {
        self.key_memory
    }

    /// Whether the keys are safe from whoever can read all of this process's memory.
    pub fn hides_keys_from_this_process(&self) -> bool {
        self.in_daemon || self.key_memory == KeyMemory::Encrypted
    }

    /// Why a vault in this process could not use KVM, and what would let it.
    pub fn why_no_kvm(&self) -> Option<&str> {
        self.why_no_kvm.as_deref()
    }

    /// Why a vault in this process could not use SEV-SNP on a processor that has it, and what would
    /// let it.
    pub fn why_no_snp(&self) -> Option<&str> {
        self.why_no_snp.as_deref()
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.in_daemon {
            true => "the host daemon",
            false => "this process",
        };
        write!(f, "{}: the vault's keys are in ", self.platform)?;
        match self.key_memory {
            KeyMemory::Encrypted => {
                write!(f, "encrypted pages, which no host's software can read.")
            }
            KeyMemory::Secret => write!(f, "memfd_secret memory, which {host} can read."),
            KeyMemory::Ordinary => write!(f, "memory that {host} and its kernel can read."),
        }?;
        self.warnings.iter().try_for_each(|it| write!(f, " {it}"))
    }
}
