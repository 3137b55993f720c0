//! Puts data, script and style together.

use std::io::{BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Value, json};

macro_rules! modules {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("script/", $name)))),*] };
}

const MODULES: [(&str, &str); 20] = modules![
    "addresses.js" "bandwidth.js" "comparison.js" "filters.js" "flame.js" "format.js" "graph.js" "grid.js"
    "heatmap.js" "main.js" "opening.js" "panels.js" "plots.js" "source.js" "state.js" "structures.js"
    "table.js" "trace.js" "traffic.js" "widgets.js"
];

pub fn assemble(data: &impl Serialize) -> String {
    let mut packer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(3)));
    let written =
        serde_json::to_writer(&mut packer, data).map_err(Into::into).and_then(|()| packer.flush());
    let packed =
        written.and_then(|()| packer.into_inner()?.finish()).expect("memory takes every write");
    let url = |script| {
        format!("data:text/javascript;charset=utf-8;base64,{}", BASE64_STANDARD.encode(script))
    };
    let imports: Value = MODULES.into_iter().map(|(name, script)| (name, url(script))).collect();
    let parts = [
        ("{{version}}", env!("CARGO_PKG_VERSION").to_owned()),
        ("{{style}}", include_str!("page.css").into()),
        (
            "{{licences}}",
            include_str!("vendor/d3.LICENSE").replace('&', "&amp;").replace('<', "&lt;"),
        ),
        ("{{imports}}", json!({"imports": imports}).to_string()),
        ("{{d3}}", url(include_str!("vendor/d3.min.js"))),
        ("{{data}}", BASE64_STANDARD.encode(packed)),
    ];
    let template = include_str!("page.html").to_owned();
    parts.iter().fold(template, |page, (place, part)| page.replacen(place, part, 1))
}
