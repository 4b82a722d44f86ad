//! The verifier, through its public interface.

mod benign;
mod bulletins;
mod each_check;
mod files;
mod findings;
mod formats;
mod genuine;
mod kds;
mod policy_file;
mod scene;
mod tpm;
mod trust;
