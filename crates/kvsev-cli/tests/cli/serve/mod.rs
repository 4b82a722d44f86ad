//! `kvsev serve`. Every server here is the test's own, on loopback or on a Unix socket.
//!
//! The ignored tests need what their reasons name: among others Debian's memcached and
//! libmemcached-tools, and the Python packages in `requirements.txt`.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod crowds;
#[cfg(target_os = "linux")]
mod descriptors;
mod durable;
mod firmware;
mod flags;
mod interop;
mod interop_tool;
mod listeners;
#[cfg(target_os = "linux")]
mod memory;
mod secrets;
mod support;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod tenant;
mod tls;
mod vault;
mod witness;
