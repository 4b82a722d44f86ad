//! Moves a connection's bytes in and out, within its share of the budget.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::timeout;

use super::pace::Pace;
use super::stream::Stream;
use super::{Connection, Session, unless_idle};
use crate::held::{Buffer, across, polling};
use crate::shared::Shared;
use crate::stats::{Activity, Counter};

pub(super) const READ_SIZE: usize = 4 << 10;
/// For a client that has been found to send much.
const LARGE_READ: usize = 128 << 10;
/// Replies that have waited are checked and sent so many bytes at a time.
const CHECKED_SIZE: usize = 64 << 10;
const KEPT_OUTPUT: usize = 4 << 10;

impl Session {
    fn weigh(&mut self) -> usize {
        let (arrived, _) = self.parser.upload().unwrap_or_default();
        let buffers = self.input.weigh(READ_SIZE) + self.writer.output().weigh(KEPT_OUTPUT);
        buffers + arrived + self.pipeline.weight()
    }

    /// How much to read next, and the room that this needs. A value takes all of its room at once, and
    /// then needs no more, so that many cannot each get a part.
    pub(super) fn next_read(&self) -> (usize, usize) {
        let missing = self.parser.upload().map(|(_, missing)| missing);
        missing.map_or((READ_SIZE, READ_SIZE), |it| (it.min(LARGE_READ), it))
    }
}

impl Connection {
    pub(super) fn has_spare_room(&mut self, more: usize) -> bool {
        self.caller.share.reweigh(self.session.weigh());
        self.caller.share.try_add_spare(more)
    }

    /// Reads what has arrived, if there is room. Returns whether there may be more.
    pub(super) async fn read_ahead(&mut self) -> bool {
        let (size, (_, room)) = (LARGE_READ, self.session.next_read());
        if !self.has_spare_room(room.max(size)) {
            return false;
        }
        self.session.parser.reserve();
        let read = |context: &mut Context<'_>| {
            let input = (&mut self.session.input, size);
            Poll::Ready(poll_read(&mut self.stream, input, &self.shared, context))
        };
        let Poll::Ready(Ok(len)) = std::future::poll_fn(read).await else {
            return false;
        };
        self.pace.note(len);
        len >= size
    }

    /// It fails as out of memory if there is no room in time, or if the client keeps others from theirs.
    /// It can be cancelled without losing anything.
    pub(super) async fn read(&mut self) -> io::Result<usize> {
        let (size, room) = self.session.next_read();
        if self.session.parser.upload().is_some() {
            self.presence.note(Activity::Receiving);
            self.caller.share.reweigh(self.session.weigh());
        } else {
            self.presence.note(Activity::Waiting);
            self.caller.share.settle(self.session.weigh());
        }
        if !self.caller.share.try_add(room) {
            self.session.input.compact(0);
            let share = Arc::clone(&self.caller.share);
            let waiting = Box::pin(timeout(
                self.shared.config.whole_deadline(),
                share.make_room(room),
            ));
            (across(&mut self.session, waiting).await?).map_err(|_| io::ErrorKind::OutOfMemory)?;
        }
        self.session.parser.reserve();
        let read = |session: &mut &mut Session, context: &mut Context<'_>| {
            let input = (&mut session.input, size);
            match poll_read(&mut self.stream, input, &self.shared, context) {
                Poll::Ready(read) => Poll::Ready(read.inspect(|&len| self.pace.note(len))),
                Poll::Pending => {
                    self.caller.renew_deadline();
                    if session.parser.upload().is_none() && session.input.rest().is_empty() {
                        self.caller.share.rest();
                    }
                    self.pace.poll_lag(&self.caller.share, context)
                }
            }
        };
        polling(&mut self.session, read).await?
    }

    /// Waits so long at most for the room of a reply whose size is known ahead.
    pub(super) async fn expect_reply(&mut self, len: usize, patience: Duration) -> io::Result<()> {
        let share = Arc::clone(&self.caller.share);
        let waiting = Box::pin(timeout(patience, share.add(len)));
        // Without it, the reply is lost only if its client does not take it at once.
        let _ = across(&mut self.session, waiting).await?;
        Ok(())
    }

    /// Sends all replies so far, and gives back their room.
    pub(super) async fn send(&mut self) -> io::Result<()> {
        let len = self.session.writer.output().rest().len();
        self.pace = Pace::default();
        if len > 0 {
            self.shared.stats.add(Counter::BytesWritten, len);
            self.is_sending = true;
            let mut has_waited = false;
            let send = |session: &mut &mut Session, context: &mut Context<'_>| {
                let (output, share) = (session.writer.output(), &self.caller.share);
                if let Poll::Ready(sent) =
                    poll_send(&mut self.stream, output, &mut self.pace, context)
                {
                    return Poll::Ready(sent);
                }
                self.presence.note(Activity::Sending);
                // Only a reply whose size was not known ahead can lack its room.
                if !std::mem::replace(&mut has_waited, true) && !share.try_hold(len) {
                    return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
                }
                self.pace.poll_lag(share, context)
            };
            let send = polling(&mut self.session, send);
            let is_crowded_out = |error: &io::Error| error.kind() == io::ErrorKind::OutOfMemory;
            (unless_idle(&self.shared, async { send.await? }).await).inspect_err(|error| {
                (self.shared.stats).add(Counter::ResponseNoMemory, is_crowded_out(error).into());
            })?;
            (self.is_sending, self.pace) = (false, Pace::default());
            if has_waited {
                self.caller.renew_deadline();
            }
        }
        self.caller.share.settle(self.session.weigh());
        Ok(())
    }
}

fn poll_read(
    stream: &mut Box<dyn Stream>,
    (input, size): (&mut Buffer, usize),
    shared: &Shared,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    input.compact(size);
    let (before, bytes) = (input.rest().len(), input.end());
    bytes.reserve(size);
    ready!(pin!(stream.take(size as u64).read_buf(bytes)).poll(context))?;
    stream.take_decrypted(bytes);
    shared.stats.add(Counter::BytesRead, bytes.len() - before);
    Poll::Ready(Ok(bytes.len() - before))
}

fn poll_send(
    stream: &mut Box<dyn Stream>,
    output: &mut Buffer,
    pace: &mut Pace,
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    let mut stream = Pin::new(stream);
    while !output.rest().is_empty() {
        let sent = ready!(
            stream
                .as_mut()
                .poll_write(context, output.check(CHECKED_SIZE)?)
        )?;
        if sent == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        output.advance(sent);
        pace.note(sent);
    }
    stream.poll_flush(context)
}
