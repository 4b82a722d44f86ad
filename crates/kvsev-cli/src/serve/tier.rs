//! memcached's extstore options, which name the tier.

use anyhow::{Context, bail, ensure};
use kvsev_server::TierFile;

/// Tuning for pages, buffers and threads that the tier does not have.
const IGNORED: &str = "ext_compact_under ext_drop_under ext_drop_unread ext_io_depth ext_item_age \
    ext_low_ttl ext_max_frag ext_max_sleep ext_page_size ext_recache_rate ext_threads ext_wbuf_size";

#[derive(Default)]
pub(super) struct TierOptions {
    file: Option<TierFile>,
    item_size: Option<usize>,
    formats: bool,
}

impl TierOptions {
    pub(super) fn take(&mut self, name: &str, value: &str) -> anyhow::Result<()> {
        match name {
            "ext_path" => {
                ensure!(self.file.is_none(), "the tier is one file");
                let file = value.rsplit_once(':').filter(|(path, _)| !path.is_empty());
                let file = file.and_then(|(path, size)| Some(TierFile::new(path, capacity(size)?)));
                self.file =
                    Some(file.context("expected FILE:SIZE, with a size such as 500m, 64g or 2t")?);
            }
            "ext_item_size" => {
                self.item_size = Some(value.parse().ok().context("expected a number of bytes")?);
            }
            "ext_danger_format" if value.is_empty() => self.formats = true,
            _ if IGNORED.split(' ').any(|ignored| ignored == name) => {}
            _ => bail!("this option is not supported"),
        }
        Ok(())
    }

    pub(super) fn file(&self) -> anyhow::Result<Option<TierFile>> {
        let Some(mut file) = self.file.clone() else {
            ensure!(
                self.item_size.is_none() && !self.formats,
                "-o ext_item_size needs -o ext_path=FILE:SIZE, and so does ext_danger_format"
            );
            return Ok(None);
        };
        file.item_size = self.item_size.unwrap_or(file.item_size);
        file.danger_format = self.formats;
        Ok(Some(file))
    }
}

/// As in memcached, the unit is not optional.
fn capacity(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let power = "mgt".find(&unit.to_ascii_lowercase())?;
    digits
        .parse::<u64>()
        .ok()?
        .checked_mul(1 << (20 + 10 * power))
}
