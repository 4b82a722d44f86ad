//! Whole messages, each within a deadline.

use std::{
    io::{self, ErrorKind},
    sync::Arc,
    time::Duration,
};

use snp_mailbox::wire::{Deframer, WireError, frame};

use super::{Deadline, Stream};

/// Why a message did not get through. The channel cannot carry another.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    /// The deadline passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The stream ended or failed.
    #[error("the connection was cut ({0})")]
    Cut(io::Error),
    /// The peer broke the format.
    #[error(transparent)]
    Wire(#[from] WireError),
}

/// Sends and receives messages. In a steady exchange, each costs one system call.
#[derive(Debug)]
pub struct Channel {
    stream: Arc<dyn Stream>,
    incoming: Deframer,
    read_timeout: Option<Duration>,
    write_timeout: Option<Duration>,
}

impl Channel {
    /// Takes over a stream that has no read timeout.
    pub fn new(stream: Arc<dyn Stream>) -> Self {
        Self {
            stream,
            incoming: Deframer::default(),
            read_timeout: None,
            write_timeout: None,
        }
    }

    /// Writes all of a message.
    pub fn send(&mut self, message: &[u8], deadline: Deadline) -> Result<(), ChannelError> {
        let frame = frame(message);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            if refit(&mut self.write_timeout, deadline)? {
                let set = self.stream.set_write_timeout(self.write_timeout);
                set.map_err(ChannelError::Cut)?;
            }
            rest = &rest[progress(self.stream.write(rest))?..];
        }
        Ok(())
    }

    /// Reads a message of at most `max` bytes.
    pub fn receive(&mut self, max: usize, deadline: Deadline) -> Result<Vec<u8>, ChannelError> {
        loop {
            if let Some(message) = self.incoming.pop(max)? {
                return Ok(message);
            }
            self.read_by(deadline)?;
        }
    }

    /// Waits, for as long as it takes, until a message has begun.
    pub fn wait(&mut self) -> Result<(), ChannelError> {
        while self.incoming.is_empty() {
            if self.read_timeout.take().is_some() {
                let set = self.stream.set_read_timeout(None);
                set.map_err(ChannelError::Cut)?;
            }
            self.read()?;
        }
        Ok(())
    }

    /// Like [`wait`](Self::wait), but says `false` if no message has begun by the deadline.
    pub fn wait_until(&mut self, deadline: Deadline) -> Result<bool, ChannelError> {
        while self.incoming.is_empty() {
            match self.read_by(deadline) {
                Err(ChannelError::TimedOut) => return Ok(false),
                read => read?,
            };
        }
        Ok(true)
    }

    fn read_by(&mut self, deadline: Deadline) -> Result<usize, ChannelError> {
        if refit(&mut self.read_timeout, deadline)? {
            let set = self.stream.set_read_timeout(self.read_timeout);
            set.map_err(ChannelError::Cut)?;
        }
        self.read()
    }

    fn read(&mut self) -> Result<usize, ChannelError> {
        progress(self.incoming.fill(|space| self.stream.read(space)))
    }
}

/// Makes a stream's `timeout` end before `deadline`, and says whether that changed it.
///
/// Half of the time left also suits the next message, so the stream is rarely told.
fn refit(timeout: &mut Option<Duration>, deadline: Deadline) -> Result<bool, ChannelError> {
    let left = deadline.left();
    if left.is_zero() {
        return Err(ChannelError::TimedOut);
    }
    let fits = timeout.is_some_and(|timeout| (left / 16..=left).contains(&timeout));
    if !fits {
        *timeout = Some((left / 2).max(Duration::from_millis(1)));
    }
    Ok(!fits)
}

/// How many bytes a read or write moved. None means that it should be tried again.
fn progress(result: io::Result<usize>) -> Result<usize, ChannelError> {
    match result {
        Ok(0) => Err(ChannelError::Cut(ErrorKind::UnexpectedEof.into())),
        Ok(count) => Ok(count),
        Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        Err(e) => Err(ChannelError::Cut(e)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// Always has a message ready, and counts what would be system calls.
    #[derive(Debug, Default)]
    struct Counter(AtomicUsize);

    impl Counter {
        fn count<T>(&self, value: T) -> io::Result<T> {
            self.0.fetch_add(1, Relaxed);
            Ok(value)
        }
    }

    impl Stream for Counter {
        fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
            self.count(io::Read::read(&mut &frame(&[0; 2100])[..], buffer)?)
        }
        fn write(&self, bytes: &[u8]) -> io::Result<usize> {
            self.count(bytes.len())
        }
        fn set_read_timeout(&self, _: Option<Duration>) -> io::Result<()> {
            self.count(())
        }
        fn set_write_timeout(&self, _: Option<Duration>) -> io::Result<()> {
            self.count(())
        }
        fn shut_down(&self) {}
    }

    #[test]
    fn a_steady_round_trip_is_one_write_and_one_read_at_either_end() {
        for is_daemon in [false, true] {
            let counter = Arc::new(Counter::default());
            let mut channel = Channel::new(counter.clone());
            let mut round_trip = || {
                let deadline = Deadline::after(Duration::from_secs(600));
                if is_daemon {
                    channel.wait().unwrap();
                }
                channel.receive(4096, deadline).unwrap();
                channel.send(&[0; 2100], deadline).unwrap();
                counter.0.swap(0, Relaxed)
            };
            round_trip();
            assert_eq!([round_trip(), round_trip(), round_trip()], [2; 3]);
        }
    }
}
