//! What a launch costs by the size of its image, and a renewal by its steps.

use std::time::Instant;

use kvsev_benches::line::{Line, STEPS};
use kvsev_benches::rounds::{Samples, race};
use kvsev_benches::servers::Timing;
use snp_mailbox::{Host, Image};

use crate::Options;
use crate::experiment::{Findings, host};

/// The Auth VM, with zeros after its data that are loaded and measured like the rest.
fn padded_image(len: usize) -> anyhow::Result<Vec<u8>> {
    const LENGTH: usize = 1;
    const DATA_OFFSET: usize = 3;
    const DATA_LENGTH: usize = 4;
    let mut image = auth_vm_kernel::IMAGE.to_vec();
    image.resize(len, 0);
    let (words, _) = image[Image::MAGIC.len()..].as_chunks_mut();
    let (len, word) = (u32::try_from(len)?, u32::from_le_bytes);
    let data_len = len.saturating_sub(word(words[DATA_OFFSET]));
    words[DATA_LENGTH] = data_len.max(word(words[DATA_LENGTH])).to_le_bytes();
    words[LENGTH] = len.to_le_bytes();
    Ok(image)
}

/// The Auth VM's image, padded with zeros, is launched, booted and retired. The paper times only
/// the launch commands, and compares with Linux, which does not fit our guests.
pub(crate) fn image_size(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    // A guest has at most 2 MiB, so no Linux fits.
    let sizes = [
        auth_vm_kernel::IMAGE.len(),
        128 << 10,
        512 << 10,
        1792 << 10,
    ];
    let host = host(timing).kvm()?;
    let successor = Line::start(host.clone())?.successor().clone();
    let mut specs = Vec::new();
    for len in sizes {
        let image = padded_image(len)?.into();
        let mut spec = successor.clone();
        spec.image = image;
        specs.push(spec);
    }
    let turn = options.turn(Timing::Kvm);
    let times = race(options.rounds.into(), turn, specs.len(), |size, count| {
        let start = Instant::now();
        (0..count).try_for_each(|_| host.launch(&specs[size])?.retire())?;
        Ok(start.elapsed())
    })?;

    let rates: Vec<_> = times.iter().map(|time| 1e9 / time.median()).collect();
    let labels = ["image, KiB", "VMs booted and retired a second"];
    let mut findings = Findings::new("Image size", labels, sizes.map(|len| len >> 10));
    findings.headline(
        "Auth VMs a second",
        "2,156, launch commands alone",
        rates[0],
    );
    let what = "The same, over that for the largest image";
    findings.headline(what, "14, against Linux", times[3].over(&times[0]).median());
    findings.line("ours", rates);
    Ok(findings)
}

/// Renewals one after another with no pool, and the median of each step. The paper's request for a
/// VM and its identification count as "hand over", and its launch is the inverse of its rate of
/// launches.
pub(crate) fn renewal_steps(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    let mut line = Line::start(host(timing).kvm()?)?;
    let mut steps = STEPS.map(|_| Samples::default());
    let end = Instant::now() + options.turn(timing) * options.rounds.into();
    while Instant::now() < end {
        for (samples, time) in steps.iter_mut().zip(line.renew()?) {
            samples.0.push(time.as_secs_f64() * 1e6);
        }
    }
    let [launch, hand_over, retire, install] = steps.map(|samples| samples.median());

    // The paper's five steps stand beside their nearest kin. We ask for no report, and verify none.
    let points = [
        "launch",
        "hand over",
        "retire",
        "report",
        "install",
        "verify",
    ];
    let mut findings = Findings::new("Steps of a renewal", ["step", "microseconds"], points);
    let ours = [
        Some(launch),
        Some(hand_over),
        Some(retire),
        None,
        Some(install),
        None,
    ];
    let paper = [
        Some(1e6 / 2156.3),
        Some(12.0 + 12.0),
        None,
        Some(61.0),
        Some(10.0),
        Some(448.0),
    ];
    findings.line("ours", ours);
    findings.line("the paper, on SEV", paper);
    let what = "Microseconds in a renewal whose successor is booted";
    findings.headline(what, "543", hand_over + retire + install);
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_launched() {
        let pages = |image: &[u8]| Image::parse(image).unwrap().pages(&[0; _]).count();
        let real = auth_vm_kernel::IMAGE;
        assert_eq!(padded_image(real.len()).unwrap(), real);
        let padded = padded_image(real.len() + (400 << 12)).unwrap();
        assert_eq!(pages(&padded), pages(real) + 400);
    }
}
