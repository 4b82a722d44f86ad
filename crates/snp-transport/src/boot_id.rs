//! Names a running kernel.

use std::path::Path;

/// The id that Linux drew at this boot, for `HostInfo::boot_id`. `root` is `/`, except in tests.
pub fn boot_id(root: &Path) -> Option<[u8; 16]> {
    let uuid = std::fs::read_to_string(root.join("proc/sys/kernel/random/boot_id")).ok()?;
    let id = u128::from_str_radix(&uuid.trim().replace('-', ""), 16).ok()?;
    Some(id.to_be_bytes())
}
