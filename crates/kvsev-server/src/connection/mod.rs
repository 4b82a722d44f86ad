//! One client: read what has come, carry it out as a batch, write the replies, and again.
//!
//! A connection reads nothing while it waits for the store or for its client, so what it holds is
//! bounded by one pipeline, one unfinished request and one batch of replies. All of that is its
//! [`Session`], which is [held](crate::held) at every wait.

mod admin;
mod attested;
mod dump;
mod stream;

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use self::admin::administer;
use self::stream::Stream;
use crate::held::{Altered, Buffer, Hold, Sum, across, polling};
use crate::item::Key;
use crate::listener::Client;
use crate::protocol::{Admin, Parser, Pipeline, Reply, Writer};
use crate::server::Shared;
use crate::stats::{Activity, Counter, Presence};

const READ_SIZE: usize = 16 << 10;
/// Replies are sent once there are this many bytes of them, even in the middle of a batch.
const WRITE_SIZE: usize = 256 << 10;
/// Replies that have waited are checked and sent so many bytes at a time.
const CHECKED_SIZE: usize = 64 << 10;
/// How long a closing connection reads on, so that a reset does not destroy its last replies.
const LINGER: Duration = Duration::from_secs(1);

struct Connection {
    shared: Arc<Shared>,
    stream: Box<dyn Stream>,
    session: Session,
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
        shared,
        stream,
        presence,
        is_sending: false,
    };
    match connection.run_any().await {
        Ok(()) => {
            tracing::debug!(peer, "closed");
            connection.close().await;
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
            if !is_full && std::mem::take(&mut more_waits) {
                // What has arrived already can share a seal with what came before it.
                let read = |context: &mut Context<'_>| {
                    Poll::Ready(poll_read(&mut self.stream, input, &shared, context))
                };
                let read = std::future::poll_fn(read).await;
                more_waits = matches!(read, Poll::Ready(Ok(READ_SIZE..)));
            } else if !pipeline.replies.is_empty() {
                self.presence.begin_request(now);
                let flow = self.answer().await?;
                self.send().await?;
                if flow.is_break() || shared.is_stopping() {
                    return Ok(());
                }
                self.session.pipeline.reset();
                if is_full {
                    shared.stats.count(Counter::ConnYields);
                    across(&mut self.session, pin!(tokio::task::yield_now())).await?;
                }
            } else {
                let len = tokio::select! {
                    biased;
                    len = unless_idle(&shared, self.read()) => len?,
                    () = &mut stopping => 0,
                };
                if len == 0 {
                    return Ok(());
                }
                more_waits = len >= READ_SIZE;
            }
        }
    }

    /// This can be cancelled without losing anything.
    async fn read(&mut self) -> io::Result<usize> {
        self.presence
            .note(match self.session.parser.awaits_value() {
                true => Activity::Receiving,
                false => Activity::Waiting,
            });
        let read = |session: &mut &mut Session, context: &mut Context<'_>| {
            poll_read(&mut self.stream, &mut session.input, &self.shared, context)
        };
        polling(&mut self.session, read).await?
    }

    /// Answers all of the pipeline, unless the connection is to end.
    async fn answer(&mut self) -> io::Result<ControlFlow<()>> {
        while !self.session.pipeline.replies.is_empty() {
            let flow = match self.session.pipeline.replies.hints().front() {
                Some(Reply::Admin(Admin::DumpKeys(_), _)) => Box::pin(self.dump()).await?,
                _ => self.session.reply(&self.shared).await?,
            };
            if flow.is_break() {
                return Ok(Break(()));
            }
            if self.session.writer.output().rest().len() >= WRITE_SIZE {
                self.send().await?;
            }
        }
        Ok(Continue(()))
    }

    async fn send(&mut self) -> io::Result<()> {
        let len = self.session.writer.output().rest().len();
        if len == 0 {
            return Ok(());
        }
        self.shared.stats.add(Counter::BytesWritten, len);
        self.is_sending = true;
        let send = |session: &mut &mut Session, context: &mut Context<'_>| {
            let sent = poll_send(&mut self.stream, session.writer.output(), context);
            if sent.is_pending() {
                self.presence.note(Activity::Sending);
            }
            sent
        };
        let send = polling(&mut self.session, send);
        unless_idle(&self.shared, async { send.await? }).await?;
        self.is_sending = false;
        self.session.writer.output().compact(READ_SIZE);
        Ok(())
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

    async fn close(self) {
        let Self {
            mut stream, shared, ..
        } = self;
        let close = async {
            stream.shutdown().await?;
            if !shared.is_stopping() {
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            }
            io::Result::Ok(())
        };
        // The connection ends either way.
        let _ = timeout(LINGER, close).await;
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
        if work.answers.is_empty() && matches!(replies.hints().front(), Some(Reply::Answer { .. }))
        {
            let later = (&mut self.input, &mut self.parser);
            let held = (later, (&mut *writer, (&mut *replies, &mut *keys)));
            across(held, pin!(cache.execute(work))).await??;
        }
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
                let done = pin!(administer(request, Arc::clone(shared)));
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

fn poll_read(
    stream: &mut Box<dyn Stream>,
    input: &mut Buffer,
    shared: &Shared,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    input.compact(2 * READ_SIZE);
    let (before, bytes) = (input.rest().len(), input.end());
    bytes.reserve(READ_SIZE);
    ready!(pin!(stream.read_buf(bytes)).poll(context))?;
    stream.take_decrypted(bytes);
    shared.stats.add(Counter::BytesRead, bytes.len() - before);
    Poll::Ready(Ok(bytes.len() - before))
}

fn poll_send(
    stream: &mut Box<dyn Stream>,
    output: &mut Buffer,
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    let mut stream = Pin::new(stream);
    while !output.rest().is_empty() {
        match ready!(
            stream
                .as_mut()
                .poll_write(context, output.check(CHECKED_SIZE)?)
        )? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            sent => output.advance(sent),
        }
    }
    stream.poll_flush(context)
}

async fn unless_idle<T>(shared: &Shared, io: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let Some(limit) = shared.config.idle_timeout else {
        return io.await;
    };
    let result = timeout(limit, io).await;
    result.inspect_err(|_| shared.stats.count(Counter::IdleKicks))?
}
