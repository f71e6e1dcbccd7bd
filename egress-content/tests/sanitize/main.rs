//! The sanitiser, through its public interface.
#![cfg(test)]

mod cases;
mod commonmark;
mod hostile;
mod properties;
mod render;

use egress_content::sanitize::Options;

fn permissive() -> Options {
    let links = Options::default().allow_links(|to| to.host == "ok.example");
    links.map_images("https://cdn.example/i", "https://store.example/").unwrap()
}
