//! A client that attests a KVSEV server, and verifies each of its answers.
//!
//! An answer comes with a proof under the head of its epoch, and is returned once the Auth VM's
//! signature shows that head to be fresh. A lie, a rollback or a fork raises an [`Alarm`], after which
//! every call fails.
//!
//! ```
//! use kvsev_client::{Client, Policy};
//!
//! # use kvsev_server::{Attester, Config, Endpoint, Server, TlsFiles};
//! # let (store, attester) = (kvsev::Store::simulated()?, Attester::software()?);
//! # let (store_id, folder) = (store.head()?.store_id(), tempfile::tempdir()?);
//! # let file = tempfile::NamedTempFile::new()?;
//! # let server_pin = attester.software_sp_pin().unwrap();
//! # let store_pin = store.software_sp_pin().unwrap();
//! # let (pem, made) = (file.path(), rcgen::generate_simple_self_signed([])?);
//! # std::fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem())?;
//! # let mut config = Config::default();
//! # config.listen = vec![Endpoint::Tls("127.0.0.1:0".parse()?)];
//! # (config.tls, config.attester) = (Some(TlsFiles::new(&pem, &pem)), Some(attester));
//! # let server = Server::start(store, config)?;
//! # let Endpoint::Tls(address) = server.endpoints()[0] else { unreachable!() };
//! # let address = address.to_string();
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! // On SEV-SNP, the server's policy is `Policy::standard().measurement(image)`, and the Auth VM
//! // needs none. Here, software Secure Processors stand in for the hardware.
//! let trusting = |pin| Policy::standard().danger().trust_test_root_sha256(pin);
//! let client = Client::builder(trusting(server_pin))
//!     .auth_vm_policy(trusting(store_pin))
//! #   .state_folder(folder.path())
//!     .store_id(store_id)
//!     .on_alarm(|alarm| eprintln!("kvsev: {alarm}"))
//!     .connect(&address)
//!     .await?;
//! client.set("motd", "hello").await?;
//! assert_eq!(client.get("motd").await?.unwrap(), b"hello");
//! # Ok::<(), kvsev_client::Error>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It needs a tokio runtime with I/O and time. The server is `kvsev serve -Z`, whose items it shares
//! with memcached's stock clients.
//!
//! # What an answer costs
//!
//! One round trip and two signatures, and a synced write of the state file if the head has moved. A
//! second round trip is needed only if the server is too busy for a long history, or another client
//! has meanwhile remembered a later head. An idle client asks for a signed head every 2 seconds, on
//! a second connection, so that the store does not outrun it.
//!
//! # What is not caught
//!
//! The server holds the owner key, so an eviction or an overwrite that it seals is true history.
//! Only its measurement says that it follows the rules. A failure that it reports is its own word,
//! and so is an [unproved miss](Lookup::UnprovedMiss).
//!
//! # The paper
//!
//! The KVSEV paper has the owner attest the store's VM and provision it for TLS, which is
//! [`Builder::provision`]. It verifies after answering. Here that is [an
//! option](Builder::danger_check_in_background), since a caller would act on a lie before it is
//! caught.

#![forbid(unsafe_code)]

mod attest;
mod audit;
mod builder;
mod client;
mod error;
mod item;
mod link;
mod memory;
mod session;
mod tls;

pub use builder::Builder;
pub use error::{Alarm, Error};
pub use item::{Item, Lookup};
pub use kvsev_receipt::{Head, Refusal};
pub use session::Client;
pub use snp_verify::{Crl, Policy, VcekSource, VerifiedReport};
pub use tls::Identity;
