//! Refuses the settings at which S3's client would panic, or say only "builder error".

use object_store::ClientConfigKey::AllowHttp;
use object_store::aws::AmazonS3Builder;
use object_store::aws::AmazonS3ConfigKey as Key;
use url::Url;

const TEXTS: [(Key, &str); 6] = [
    (Key::AccessKeyId, "AWS_ACCESS_KEY_ID"),
    (Key::SecretAccessKey, "AWS_SECRET_ACCESS_KEY"),
    (Key::Token, "AWS_SESSION_TOKEN"),
    (Key::Region, "AWS_REGION"),
    (Key::Endpoint, "AWS_ENDPOINT_URL"),
    (Key::S3Endpoint, "AWS_ENDPOINT_URL_S3"),
];

/// No error quotes a value.
pub(crate) fn check(s3: &AmazonS3Builder) -> Result<(), String> {
    let allows_http = s3.get_config_value(&Key::Client(AllowHttp)).as_deref() != Some("false");
    for (key, name) in TEXTS {
        let Some(value) = s3.get_config_value(&key) else {
            continue;
        };
        let is_odd = |letter: char| !letter.is_ascii_graphic() || "\"'".contains(letter);
        let is_endpoint = matches!(key, Key::Endpoint | Key::S3Endpoint);
        let fault = match Url::parse(&value).as_ref().map(Url::scheme) {
            _ if key == Key::SecretAccessKey && !value.contains(['\r', '\n']) => continue,
            _ if value.contains(is_odd) => {
                "has a space, a quote, a line end or a letter beyond ASCII"
            }
            _ if !is_endpoint => continue,
            _ if value.contains('@') => "must hold no credentials",
            Ok("https") => continue,
            Ok("http") if allows_http => continue,
            Ok("http") => "has no TLS, which needs AWS_ALLOW_HTTP=true",
            _ => "must begin with https:// or http://",
        };
        return Err(format!("{name} {fault}"));
    }
    Ok(())
}
