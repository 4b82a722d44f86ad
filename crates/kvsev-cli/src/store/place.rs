//! The flags that say where a durable store lies.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::ArgGroup;
use kvsev::Builder;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("place").args(["data_dir", "data_url"]))]
pub(crate) struct PlaceArgs {
    /// The store's directory, whose files are encrypted under the owner key
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,

    /// Or its objects, at s3://BUCKET/PREFIX or file:///PATH. Such a store needs a --witness. S3's
    /// endpoint, region and credentials come from the AWS_* variables
    ///
    /// Those are AWS_REGION, AWS_ENDPOINT_URL, AWS_ALLOW_HTTP, and AWS_ACCESS_KEY_ID with
    /// AWS_SECRET_ACCESS_KEY. For Amazon's own S3, leave the endpoint out. Without a key it takes a
    /// web identity, a container's role or the instance's, and it reads no ~/.aws. The credentials
    /// need s3:ListBucket, and s3:GetObject, s3:PutObject and s3:DeleteObject under the prefix. A
    /// file: URL needs hard links.
    // It is parsed later, as clap would print a secret that was put in it.
    #[arg(long, value_name = "URL")]
    pub(crate) data_url: Option<String>,
}

fn is_url(place: &std::path::Path) -> bool {
    place.to_str().is_some_and(|text| text.contains("://"))
}

impl PlaceArgs {
    /// A directory, or a bucket if it is a URL.
    pub(crate) fn at(place: PathBuf) -> Self {
        let data_url = place.to_str().filter(|_| is_url(&place)).map(String::from);
        let data_dir = data_url.is_none().then_some(place);
        Self { data_dir, data_url }
    }

    pub(crate) fn is_given(&self) -> bool {
        self.data_dir.is_some() || self.data_url.is_some()
    }

    pub(crate) fn add_to(&self, mut builder: Builder) -> anyhow::Result<Builder> {
        if let Some(directory) = &self.data_dir {
            // The store would otherwise lie on this machine, in a folder named `s3:`.
            ensure!(
                !is_url(directory),
                "--data-dir takes a path; a URL goes to --data-url"
            );
            builder = builder.directory(directory);
        }
        if let Some(url) = &self.data_url {
            builder = builder.bucket(kvsev_bucket::open(url).context("cannot use the bucket")?);
        }
        Ok(builder)
    }
}
