//! Commands and answers, while they wait.

use super::{Answer, Command};
use crate::held::{Held, Hold, Sum};

/// A connection's commands for the cache, and the answers that it has yet to put into replies.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) commands: Held<Command>,
    pub(crate) answers: Held<Answer>,
}

impl Hold for Work {
    fn hold(&mut self, sum: &mut Sum) {
        (&mut self.commands, &mut self.answers).hold(sum);
    }
}
