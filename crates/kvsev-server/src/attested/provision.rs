//! A server that has no secrets yet, and waits for its owner to attest it and hand them over.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use kvsev::OwnerKey;
use kvsev_wire::attested::{self as wire, GREETING, Request, SMALL_FRAME, Stage};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use zeroize::Zeroizing;

use super::owner::Owner;
use super::{Attester, failed, send};
use crate::endpoint::Endpoint;
use crate::error::StartError;
use crate::listener::{PAUSE, bind_tcp};
use crate::tls::{TlsFiles, provider};

const MOST_VISITORS: usize = 64;
const VISIT: Duration = Duration::from_secs(30);

/// What the owner handed over. The owner waits for the [`report`](Self::report).
#[derive(Debug)]
#[non_exhaustive]
pub struct Secrets {
    /// The key of the store that the server was told to wait for.
    pub owner_key: OwnerKey,
    /// Whether the owner wants the store to be created. Otherwise it must only be opened.
    pub create: bool,
    tls: Arc<CertifiedKey>,
    owner: Owner,
}

struct Keys {
    owner_key: OwnerKey,
    create: bool,
    tls: Arc<CertifiedKey>,
}

impl Secrets {
    /// Has `settings` use the owner's certificate and key, and not those in any file.
    pub fn install(&self, settings: &mut TlsFiles) {
        settings.handed_over = Some(Arc::clone(&self.tls));
    }

    /// Tells the owner that the server now serves, or why it did not start.
    pub fn report(mut self, outcome: Result<(), String>) {
        self.owner.tell(outcome);
    }
}

/// A listener that offers nothing but evidence, under a certificate made for the occasion.
///
/// It takes 64 visitors at once, for 30 seconds each, and asks them for no certificate.
pub struct WaitingServer {
    listener: TcpListener,
    address: SocketAddr,
    desk: Arc<Desk>,
    runtime: Runtime,
}

struct Desk {
    acceptor: TlsAcceptor,
    certificate: CertificateDer<'static>,
    attester: Attester,
    store_id: [u8; 32],
}

impl WaitingServer {
    /// Listens for the owner of the store `store_id`. Nobody else has that store's key to give.
    pub fn bind(
        address: SocketAddr,
        store_id: [u8; 32],
        attester: Attester,
    ) -> Result<Self, StartError> {
        // The owner should not have to find out that there will never be a report.
        attester.evidence([0; 64]).map_err(StartError::Evidence)?;
        let desk = Desk::new(store_id, attester).map_err(io::Error::other);
        let runtime = crate::server::runtime()?;
        let inside = runtime.enter();
        let bound = bind_tcp(address, 128).and_then(|new| Ok((new.local_addr()?, new)));
        let (address, listener) =
            bound.map_err(|e| StartError::Listen(Endpoint::Tls(address), e))?;
        drop(inside);
        Ok(Self {
            listener,
            address,
            desk: Arc::new(desk.map_err(StartError::Evidence)?),
            runtime,
        })
    }

    /// Where it listens, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Blocks until the owner has come, and then frees the address. Call it outside any runtime.
    pub fn wait(self) -> Secrets {
        let (keys, stream) = self.runtime.block_on(async {
            let mut visits = JoinSet::new();
            loop {
                let visitor = tokio::select! {
                    Some(visit) = visits.join_next() => match visit {
                        Ok(Some(handed_over)) => return handed_over,
                        _ => continue,
                    },
                    visitor = self.listener.accept() => visitor,
                };
                let Some((stream, _)) = visitor.ok().filter(|_| visits.len() < MOST_VISITORS)
                else {
                    tokio::time::sleep(PAUSE).await;
                    continue;
                };
                let desk = Arc::clone(&self.desk);
                visits.spawn(async move {
                    let visit = tokio::time::timeout(VISIT, desk.receive(stream)).await;
                    (visit.unwrap_or_else(|late| Err(late.into())))
                        .inspect_err(|error| tracing::debug!(%error, "a visitor brought no keys"))
                        .ok()
                });
            }
        });
        drop(self.listener);
        Secrets {
            owner_key: keys.owner_key,
            create: keys.create,
            tls: keys.tls,
            owner: Owner::hold(self.runtime, stream),
        }
    }
}

impl Desk {
    fn new(
        store_id: [u8; 32],
        attester: Attester,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let made = rcgen::generate_simple_self_signed(["kvsev.invalid".to_owned()])?;
        let certificate = made.cert.der().clone();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.clone()], key.into())?;
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            certificate,
            attester,
            store_id,
        })
    }

    async fn receive(&self, stream: TcpStream) -> io::Result<(Keys, TlsStream<TcpStream>)> {
        stream.set_nodelay(true)?;
        let mut stream = self.acceptor.accept(stream).await?;
        for &expected in GREETING {
            if stream.read_u8().await? != expected {
                stream
                    .write_all(b"SERVER_ERROR waiting for the owner's keys\r\n")
                    .await?;
                stream.shutdown().await?;
                return Err(io::ErrorKind::Unsupported.into());
            }
        }
        stream.write_all(GREETING).await?;
        stream.flush().await?;
        let (stage, store_id) = (Stage::AwaitingOwner, self.store_id);
        let bound = wire::report_data(stage, &store_id, &self.certificate, stream.get_ref().1)?;
        loop {
            let frame = wire::receive(&mut stream, SMALL_FRAME).await?;
            let frame = Zeroizing::new(frame.map_err(|_| io::ErrorKind::InvalidData)?);
            let reply = match Request::decode(&frame) {
                Some(Request::Evidence) => self.attester.reply(stage, store_id, bound).await,
                Some(Request::Provision {
                    create,
                    owner_key,
                    tls_key,
                    chain,
                }) => match self.check(create, owner_key, tls_key, &chain) {
                    Ok(keys) => return Ok((keys, stream)),
                    Err(why) => failed(why),
                },
                _ => failed("it is still waiting for its owner's keys"),
            };
            send(&mut stream, &reply).await?;
        }
    }

    fn check(
        &self,
        create: bool,
        owner_key: &[u8],
        tls_key: &[u8],
        chain: &[&[u8]],
    ) -> Result<Keys, Box<dyn std::error::Error + Send + Sync>> {
        let owner_key = OwnerKey::decode(owner_key)?;
        if owner_key.store_id() != self.store_id {
            return Err("this is not the key of the store that it waits for".into());
        }
        let chain = chain.iter().map(|der| der.to_vec().into()).collect();
        let tls_key = PrivateKeyDer::try_from(tls_key)?.clone_key();
        let tls = CertifiedKey::from_der(chain, tls_key, &provider())?.into();
        Ok(Keys {
            owner_key,
            create,
            tls,
        })
    }
}

impl fmt::Debug for WaitingServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WaitingServer").field(&self.address).finish()
    }
}
