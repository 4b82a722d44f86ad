//! From a head that is believed to a root that is confirmed.
//!
//! ```text
//! Believed --hear(Question, the Auth VM's reply, the witness's word)--> an Echo for each reader, and a lease
//! Believed --answered(a reader's challenge, its Echo)--> Confirmed
//! Believed --leased(now)--> Confirmed
//! Pairs --get(Confirmed, key)--> a value
//! Pairs --hold(Confirmed)--> Held --at--> that version's values, while the store moves on
//! ```

mod believed;
mod keys;
mod lease_record;
mod pairs;
mod question;

pub use believed::{Arrival, Believed, Confirmed, Rules, Witnessing};
pub use keys::Keys;
pub use pairs::{Ends, Held, Pairs, Sight};
pub use question::{Answer, Doubt, Echo, Question, Word};
