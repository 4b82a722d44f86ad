//! The limits of the files that people write. Each is filled with as many small parts as fit.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use kvsev::Policy;
use rcgen::{CertificateParams, CustomExtension, Issuer, KeyPair};
use snp_verify::files::{self, Folder};
use snp_verify::{Evidence, VcekSource};
use soft_sp::SoftSp;
use zerocopy::FromZeros;

use crate::meter::Case;
use crate::{MIB, Trial, trial};

const OVER: &str = "is over the limit";

pub(crate) const TRIALS: &[Trial] = &[
    trial("report-file", (MIB, "bytes"), report_file).refused(OVER),
    trial("evidence-file", (MIB, "bytes"), evidence_file).refused(OVER),
    trial("pem-file", (MIB, "bytes"), pem_file).refused(OVER),
    trial("policy-file", (MIB, "bytes"), policy_file).refused(OVER),
    trial("bad-policy-file", (MIB, "bytes"), bad_policy_file).refused(OVER),
    trial("certificate", (16 << 10, "bytes"), certificate).refused(OVER),
    trial("revocation-list", (512 << 10, "bytes"), revocation_list).refused(OVER),
    trial("certificates", (32, "certificates"), certificates).refused(OVER),
    trial("table", (32, "entries"), table).refused(OVER),
    trial("folder", (10_000, "files"), folder).refused(OVER),
];

/// A file of the case's size: blank lines, as many parts as fit, and `end`.
fn filled(case: &mut Case, part: impl Fn(usize) -> String, end: &str) -> Result<PathBuf> {
    let (mut room, path) = (case.size - end.len(), case.path("file"));
    let fits = |part: &String| room.checked_sub(part.len()).map(|it| room = it).is_some();
    let parts: String = (0..).map(part).take_while(fits).collect();
    fs::write(&path, "\n".repeat(room) + &parts + end)?;
    case.start()?;
    Ok(path)
}

/// Inspects hex below notes and blank lines.
fn report_file(case: &mut Case) -> Result<()> {
    let report = format!("02{}", "00".repeat(1183));
    let notes_then_blanks = |n| if n < 100 { "#\n" } else { "\n" }.into();
    filled(case, notes_then_blanks, &report)?;
    Case::finish(&mut case.kvsev("inspect file"))
}

/// Lines of base64 that spell nothing known, and the smallest parts of each of the other formats.
fn evidence_file(case: &mut Case) -> Result<()> {
    let shapes = [
        ("", "AAAA\n", "/"),
        ("certificate_chain{", "extras{}", "}#report_id_ma:"),
        (
            r#"{"outblob":"","cert_chain":["#,
            r#"{"cert_type":"ASK","data":[]},"#,
            "{}]}",
        ),
    ];
    let mut paths = Vec::new();
    for (n, (start, part, end)) in shapes.into_iter().enumerate() {
        let parts = part.repeat((case.size - start.len() - end.len()) / part.len());
        let text = [start, &parts, end].concat();
        paths.push(case.path(&n.to_string()));
        fs::write(&paths[n], "\n".repeat(case.size - text.len()) + &text)?;
    }
    case.start()?;
    paths.iter().try_for_each(|path| {
        let evidence = files::read(path, |bytes| Ok(files::evidence(bytes)))?;
        ensure!(evidence.is_err(), "{path:?} is taken for evidence");
        Ok(())
    })
}

fn pem() -> Result<String> {
    Ok(rcgen::generate_simple_self_signed([])?.cert.pem())
}

/// Reads certificates.
fn pem_file(case: &mut Case) -> Result<()> {
    let pem = pem()?;
    let path = filled(case, |_| pem.clone(), "")?;
    Ok(files::read(path, files::certificates).map(drop)?)
}

/// Reads floors.
fn policy_file(case: &mut Case) -> Result<()> {
    let floor = |n| format!("[[floor]]\nproduct='Genoa'\nmitigations={n}\n");
    let path = filled(case, floor, "")?;
    Ok(files::read(path, |bytes| Policy::from_toml(bytes)).map(drop)?)
}

/// Nesting without end, of each kind, and a mistake in every line.
fn bad_policy_file(case: &mut Case) -> Result<()> {
    let shapes = [("a=[", ""), ("a={", ""), ("a.", "a=1"), ("a=1\n", "")];
    let mut paths = Vec::new();
    for (n, (part, end)) in shapes.into_iter().enumerate() {
        paths.push(case.path(&n.to_string()));
        fs::rename(filled(case, |_| part.into(), end)?, &paths[n])?;
    }
    paths.iter().try_for_each(|path| {
        let policy = files::read(path, |bytes| Ok(Policy::from_toml(bytes)))?;
        ensure!(policy.is_err(), "{path:?} is taken for a policy");
        Ok(())
    })
}

/// Writes DER of exactly the case's size. `make` takes a number of parts, and a length of padding.
fn exact(
    case: &mut Case,
    part_len: usize,
    make: impl Fn(u64, usize) -> Result<Vec<u8>>,
) -> Result<PathBuf> {
    let (parts, path) = (((case.size - 1000) / part_len) as u64, case.path("file"));
    let der = make(parts, 300 + case.size - make(parts, 300)?.len())?;
    ensure!(der.len() == case.size, "it has {} bytes", der.len());
    fs::write(&path, der)?;
    case.start()?;
    Ok(path)
}

/// Its signatures all have one length.
fn signing_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ED25519)?)
}

/// Reads one certificate of many extensions over and over.
fn certificate(case: &mut Case) -> Result<()> {
    let key = signing_key()?;
    let path = exact(case, 10, |parts, padding| {
        let extension = |n, len| CustomExtension::from_oid_content(&[1, 2, 200 + n], vec![0; len]);
        let mut params = CertificateParams::default();
        params.custom_extensions = (0..parts).map(|n| extension(n, 1)).collect();
        params.custom_extensions.push(extension(parts, padding));
        Ok(params.self_signed(&key)?.der().to_vec())
    })?;
    (0..32).try_for_each(|_| Ok(files::read(&path, files::certificates).map(drop)?))
}

/// Reads serial numbers.
fn revocation_list(case: &mut Case) -> Result<()> {
    let issuer = Issuer::new(CertificateParams::default(), signing_key()?);
    let day = |day| rcgen::date_time_ymd(2025, 1, day);
    let path = exact(case, 22, |parts, padding| {
        let revoked = |n: u64| rcgen::RevokedCertParams {
            serial_number: (0x1_0000 + n).into(),
            revocation_time: day(1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = rcgen::CertificateRevocationListParams {
            this_update: day(1),
            next_update: day(2),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: (0..parts).map(revoked).collect(),
            key_identifier_method: rcgen::KeyIdMethod::PreSpecified(vec![1; padding]),
        };
        Ok(list.signed_by(&issuer)?.der().to_vec())
    })?;
    Ok(files::read(path, files::crls).map(drop)?)
}

/// Parses a report's certificates.
fn certificates(case: &mut Case) -> Result<()> {
    let sp = SoftSp::new();
    let chains = sp.certificates().iter().cycle().take(case.size);
    case.start()?;
    Ok(Evidence::new([0; 1184], chains).map(drop)?)
}

/// Reads a certificate table.
fn table(case: &mut Case) -> Result<()> {
    let empty_entry = [&[1; 16][..], &[0; 8]].concat();
    let table = [empty_entry.repeat(case.size), vec![0; 24]].concat();
    case.start()?;
    Ok(files::table(&table).map(drop)?)
}

/// Reads a folder of certificates.
fn folder(case: &mut Case) -> Result<()> {
    let pem = pem()?;
    (0..case.size).try_for_each(|n| fs::write(case.path(&format!("{n}.pem")), &pem))?;
    case.start()?;
    let found = Folder::new(case.path("")).certificates(&FromZeros::new_zeroed());
    found.map(drop).map_err(|error| anyhow!(error))
}
