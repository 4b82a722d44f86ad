//! A model check of `kvsev-core`'s commits, reads and leases against the real Auth VM.
//!
//! ```sh
//! cargo test -p auth-protocol --test protocol model -- --nocapture
//! ```
//!
//! Stateright runs the real code at both ends, and the model plays the store's shell, the host, the witness and
//! the clock. It checks that a read has every write that was shown and nothing garbled, and that the versions
//! shown form one history. Where an attacker is caught, every state was visited, and one of them reads all the
//! writes, under a lease if leases are on. Where it wins, the test prints a shortest trace.
//!
//! Each memory, message and state of the store gets a number, and the real code runs only once for
//! each step. So a state of the model is a few small sets of numbers.
//!
//! # Results
//!
//! The first five attackers of `docs/threat-model.md` fare as its table says, with leases and without. A replay
//! timed inside a handover can run it twice even under an honest host. With a witness's interval the versions
//! still form one history, but the fourth and fifth attackers can make a read stale.
//!
//! Each reading of a counter is taken on the core that suits the attacker. Leases survive one reset of the
//! counter, the skew that the core allows, and a takeover by a second holder that starts at any time while the
//! first runs on. That holds through a witness, at rates of 1 to 8 each way round. It holds for the living VM
//! too, unless the host serves both holders and their rates differ: the slower one's lease then outlasts the
//! faster one's wait. So a durable store on another machine than its daemon has leases only with a witness.
//!
//! The feature `danger-weaken` takes checks out of the real code, to show that each is needed: the successor's
//! name, the predecessor's end, the fresh challenge, the old root, the binding of root and epoch key, each rule
//! of a lease, and a takeover's wait. The core derives the epoch key from the whole head again, so the attacker
//! wins only if that binding is out at both ends.
//!
//! # Bounds
//!
//! - **Writes.** Three. A search with a takeover has two, and one without a lease's rule has one.
//! - **VMs.** Five: the first, three successors, and a second one launched as a first. A takeover through a
//!   witness adds a line of three. Attested successors are searched only with no leases.
//! - **The host.** A hostile one sends any request of the store's, or another owner's Start, to any VM in any
//!   order, plays back replies, and offers any successor again. It forges no tag.
//! - **Replays.** One puts back a whole state of the store or of a VM, a VM's root alone, or any earlier lease.
//!   A lease's fields and an epoch's terms are also set to their worst values.
//! - **Time.** Beside the writers' waits there is one long pause, or one reset; the searches for a lease's rules
//!   have both. In the five attackers' searches with leases and no witness, one head may be confirmed a second
//!   time, later.
//! - **Stand-ins.** A read is one step. A stand-in for the SP answers whether a VM is gone. The witness is a
//!   register that no replay reaches, though its replies can be played back.
//!
//! # Not modelled
//!
//! Recovery without a witness, a second takeover, the log, a partial replay of a `Question` on a reader's stack,
//! signing, the Merkle map, and the shell's threads and its choice of leases. Altered messages, partial replays
//! of a VM and imported guests have ordinary tests beside the model.

mod clock;
mod leases;
mod numbered;
mod reads;
mod search;
mod setting;
mod stores;
mod table;
mod vms;
mod world;
