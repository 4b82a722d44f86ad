//! One client: read what has come, carry it out as a batch, write the replies, and again.
//!
//! A connection reads nothing while it waits for the store or for its client. What it holds is one
//! pipeline, one unfinished request and one batch of replies. All of that is its [`Session`], which is
//! [held](crate::held) at every wait, and counts against the [budget](crate::budget).

mod admin;
mod attested;
mod dump;
mod pace;
mod stream;
mod transfer;

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use self::admin::administer;
use self::pace::Pace;
use self::stream::Stream;
use crate::cache::Caller;
use crate::held::{Altered, Buffer, Hold, Sum, across};
use crate::item::Key;
use crate::listener::Client;
use crate::protocol::{Admin, Parser, Pipeline, Reply, StatsGroup, Writer};
use crate::shared::Shared;
use crate::stats::{Counter, Presence};

/// Replies are sent once there are this many bytes of them, even in the middle of a batch.
const WRITE_SIZE: usize = 256 << 10;
/// What `stats conns` says of each connection, at most.
const CONNECTION_REPORT: usize = 384;
/// How long a closing connection reads on, so that a reset does not destroy its last replies.
const LINGER: Duration = Duration::from_secs(1);

struct Connection {
    shared: Arc<Shared>,
    stream: Box<dyn Stream>,
    session: Session,
    caller: Caller,
    pace: Pace,
    presence: Presence,
    /// Whether the client may have only a part of a reply.
    is_sending: bool,
}

struct Session {
    input: Buffer,
    parser: Parser,
    pipeline: Pipeline,
    writer: Writer,
}

impl Hold for Session {
    fn hold(&mut self, sum: &mut Sum) {
        (&mut self.input, &mut self.parser).hold(sum);
        (&mut self.pipeline, &mut self.writer).hold(sum);
    }
}

pub(crate) async fn serve(client: Client, shared: Arc<Shared>) {
    let peer = client.peer.map(tracing::field::display);
    let presence =
        (shared.stats.connections).enter(client.listener, client.peer, shared.clock.now());
    let stream = tokio::select! {
        stream = stream::open(client.socket, &shared) => stream,
        () = shared.stopping() => return,
    };
    let stream = match stream {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!(peer, %error, "no connection"),
    };
    let tls = stream
        .tls()
        .and_then(|tls| tls.protocol_version()?.as_str());
    tracing::debug!(peer, tls, "connected");
    let mut connection = Connection {
        session: Session {
            input: Buffer::default(),
            parser: Parser::new(&shared.config, shared.cache.retention)
                .speaking(shared.config.protocol_of(client.listener)),
            pipeline: Pipeline::default(),
            writer: Writer::default(),
        },
        caller: shared.cache.caller(),
        pace: Pace::default(),
        shared,
        stream,
        presence,
        is_sending: false,
    };
    match connection.run_any().await {
        Ok(()) => {
            tracing::debug!(peer, "closed");
            connection.into_closing().await;
        }
        Err(error) => tracing::debug!(peer, %error, "dropped"),
    }
    drop(client.seat);
}

impl Connection {
    async fn run(&mut self) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let mut stopping = pin!(shared.stopping());
        let mut more_waits = false;
        loop {
            let Session {
                input,
                parser,
                pipeline,
                ..
            } = &mut self.session;
            let now = shared.clock.now();
            parser.parse(input, now, pipeline)?;

            let is_full = pipeline.is_full();
            if let Some(more) = pipeline.wish()
                && self.has_spare_room(more)
            {
                self.session.pipeline.widen(more);
            } else if !is_full && std::mem::take(&mut more_waits) {
                // What has arrived already can share a seal with what came before it.
                more_waits = self.read_ahead().await;
            } else if !self.session.pipeline.replies.is_empty() {
                self.presence.begin_request(now);
                let flow = self.answer().await?;
                self.session.pipeline.reset();
                self.send().await?;
                if flow.is_break() || shared.is_stopping() {
                    return Ok(());
                }
                if is_full {
                    self.give_way().await?;
                }
            } else {
                let (size, _) = self.session.next_read();
                let read = tokio::select! {
                    biased;
                    read = unless_idle(&shared, self.read()) => read,
                    () = &mut stopping => Ok(0),
                };
                match read {
                    Ok(0) => return Ok(()),
                    Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                        self.session.parser.give_up(&mut self.session.pipeline);
                    }
                    read => more_waits = read? >= size,
                }
            }
        }
    }

    async fn give_way(&mut self) -> Result<(), Altered> {
        self.shared.stats.count(Counter::ConnYields);
        across(&mut self.session, pin!(tokio::task::yield_now())).await
    }

    /// Answers all of the pipeline, unless the connection is to end.
    async fn answer(&mut self) -> io::Result<ControlFlow<()>> {
        let mut left = self.session.pipeline.replies.len();
        while let Some(next) = self.session.pipeline.replies.hints().front() {
            let flow = match next {
                Reply::Admin(Admin::DumpKeys(_), _) => Box::pin(self.dump()).await?,
                Reply::Answer { .. } if self.session.pipeline.work.answers.is_empty() => {
                    self.execute().await.map(Continue)?
                }
                Reply::Admin(Admin::Stats(StatsGroup::Connections), _) => {
                    let len = self.shared.open_connections() * CONNECTION_REPORT;
                    self.expect_reply(len, 2 * pace::PATIENCE).await?;
                    self.session.reply(&self.shared).await?
                }
                _ => self.session.reply(&self.shared).await?,
            };
            if flow.is_break() {
                return Ok(Break(()));
            }
            if self.session.writer.output().rest().len() >= WRITE_SIZE {
                self.send().await?;
            }
            let (turn, now_left) = (
                self.shared.config.replies_per_turn,
                self.session.pipeline.replies.len(),
            );
            if now_left > 0
                && turn.is_some_and(|turn| left.saturating_sub(now_left) >= turn.get() as usize)
            {
                left = now_left;
                self.give_way().await?;
            }
        }
        Ok(Continue(()))
    }

    /// Has the cache answer the next commands.
    async fn execute(&mut self) -> io::Result<()> {
        loop {
            let (session, cache) = (&mut self.session, &self.shared.cache);
            let Pipeline {
                work,
                replies,
                keys,
                ..
            } = &mut session.pipeline;
            let later = (&mut session.input, &mut session.parser);
            let held = (later, (&mut session.writer, (replies, keys)));
            let Some(lack) = across(held, pin!(cache.execute(work, &mut self.caller))).await??
            else {
                return Ok(());
            };
            // Earlier replies give their room back.
            self.send().await?;
            let share = Arc::clone(&self.caller.share);
            let waiting = Box::pin(self.caller.in_time(share.make_room(lack)));
            if across(&mut self.session, waiting).await?.is_err() {
                self.shared.cache.refuse(&mut self.session.pipeline.work);
                return Ok(());
            }
        }
    }

    /// If the session was altered, the client gets `last_words` in place of all that it waits for.
    async fn conclude(&mut self, ended: io::Result<()>, last_words: Vec<u8>) -> io::Result<()> {
        if !ended.as_ref().is_err_and(Altered::caused) {
            return ended;
        }
        self.shared.cache.report_altered(Altered);
        if self.is_sending {
            return ended;
        }
        timeout(LINGER, self.stream.write_all(&last_words)).await?
    }

    /// Its memory is given back at once.
    fn into_closing(self) -> impl Future<Output = ()> {
        let Self {
            mut stream, shared, ..
        } = self;
        let close = async move {
            stream.shutdown().await?;
            if !shared.is_stopping() {
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            }
            io::Result::Ok(())
        };
        // The connection ends either way.
        async { _ = timeout(LINGER, close).await }
    }
}

impl Session {
    /// Writes the pipeline's next reply.
    async fn reply(&mut self, shared: &Arc<Shared>) -> io::Result<ControlFlow<()>> {
        let (cache, writer) = (&shared.cache, &mut self.writer);
        let Pipeline {
            work,
            replies,
            keys,
            ..
        } = &mut self.pipeline;
        match replies.pop()? {
            Reply::Answer { style, tally } => {
                let (key, answer) = match (keys.pop(), cache.next_answer(&mut work.answers)) {
                    (Err(altered), Ok(_)) => (Key::new(), Err(cache.report_altered(altered))),
                    (key, answer) => (key.unwrap_or_default(), answer),
                };
                let status = answer.as_ref().map(|outcome| outcome.status);
                tracing::trace!(key = %format_args!("\"{}\"", key.escape_ascii()), ?tally, ?status);
                shared.stats.tally(tally, &key, &answer);
                return Ok(writer.answer(&key, &style, &answer));
            }
            Reply::Altered(style) => {
                return Ok(writer.answer(b"", &style, &Err(cache.report_altered(Altered))));
            }
            Reply::Fixed(bytes) => writer.fixed(&bytes),
            Reply::EndOfValues => writer.end_of_values(),
            Reply::Count(counter) => shared.stats.count(counter),
            Reply::Admin(request, style) => {
                let done = Box::pin(administer(request, Arc::clone(shared)));
                match across((&mut *self, &style), done).await?? {
                    Continue(reply) => self.writer.admin(&style, &reply),
                    Break(()) => return Ok(Break(())),
                }
            }
            Reply::Close => return Ok(Break(())),
        }
        Ok(Continue(()))
    }
}

async fn unless_idle<T>(shared: &Shared, io: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let Some(limit) = shared.config.idle_timeout else {
        return io.await;
    };
    let result = timeout(limit, io).await;
    result.inspect_err(|_| shared.stats.count(Counter::IdleKicks))?
}
