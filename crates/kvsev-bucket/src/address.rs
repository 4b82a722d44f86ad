//! Reads a bucket's URL. No error quotes it, since someone may have put a secret there.

use object_store::path::Path;
use url::Url;

use crate::ConfigError;

#[derive(Debug, PartialEq)]
pub(crate) struct Address {
    /// One spelling of the URL.
    pub(crate) name: String,
    /// `None` for a directory.
    pub(crate) bucket: Option<String>,
    pub(crate) prefix: Path,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let refuse = |why| Err(ConfigError::Url(why));
        let Ok(url) = Url::parse(text) else {
            return refuse("it is no URL");
        };
        if !url.username().is_empty() || url.password().is_some() {
            return refuse("credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
        }
        if url.port().is_some() || url.query().is_some() || url.fragment().is_some() {
            return refuse(
                "it has a port, a ? or a #; another server is named in AWS_ENDPOINT_URL",
            );
        }
        let Ok(prefix) = Path::from_url_path(url.path()) else {
            return refuse("its path has an empty part, or one that no object can have");
        };
        // The parser would read `file:data` as `file:///data`.
        let is_absolute = text.split_once(':').is_some_and(|it| it.1.starts_with('/'));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let bucket = match (url.scheme(), url.host_str()) {
            ("s3", Some(bucket)) if bucket.chars().all(is_plain) => Some(bucket.to_owned()),
            ("s3", _) => return refuse("it has no name that a bucket can have"),
            ("file", None) if is_absolute && !prefix.as_ref().is_empty() => None,
            ("file", _) => return refuse("a directory needs its whole path, after three slashes"),
            _ => return refuse("its scheme is neither"),
        };
        let name = format!(
            "{}://{}/{prefix}",
            url.scheme(),
            bucket.as_deref().unwrap_or_default()
        );
        Ok(Self {
            name: name.trim_end_matches('/').into(),
            bucket,
            prefix,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling_or_is_refused_without_being_quoted() {
        for (url, name) in [
            ("s3://shop/a/b/", "s3://shop/a/b"),
            (" S3://shop/\r\n", "s3://shop"),
            ("s3://shop", "s3://shop"),
            ("file:///srv/my%20data/", "file:///srv/my data"),
            ("file:///srv/my data", "file:///srv/my data"),
        ] {
            assert_eq!(Address::parse(url).unwrap().name, name);
        }
        for url in [
            "secret",
            "/secret",
            "file:secret",
            "file://secret/x",
            "file:///",
            "s3:///secret",
            "gs://secret/x",
            "s3://id:secret@shop/x",
            "s3://secret:9000/x",
            "s3://shop/x?secret",
            "s3://shop//secret",
        ] {
            let refusal = Address::parse(url).unwrap_err().to_string();
            assert!(!refusal.contains("secret"), "{refusal}");
        }
    }
}
