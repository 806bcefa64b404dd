//! Embeds token ids with MiniLM, in a process that has no Python.
//!
//!     tensel export model.onnx -o minilm
//!     MODEL_DIR=$PWD/minilm cargo run --manifest-path examples/rust/Cargo.toml -- \
//!         minilm/model.weights 101 7592 2088 102

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use embed::{Input, Model};

/// The mean of the tokens' vectors.
fn embedding(model: &Model, ids: &[i64]) -> Result<Vec<f64>, Box<dyn Error>> {
    let (shape, mask, types) = ([1, ids.len()], vec![1i64; ids.len()], vec![0i64; ids.len()]);
    let inputs = [
        Input::new(ids, &shape)?,
        Input::new(&mask, &shape)?,
        Input::new(&types, &shape)?,
    ];
    let [vectors] = model.run(&inputs)?;
    let (values, width) = (
        vectors.data::<f32>().ok_or("expected float32")?,
        vectors.shape()[2],
    );
    let sum = |column: usize| {
        values[column..]
            .iter()
            .step_by(width)
            .map(|&x| f64::from(x))
            .sum::<f64>()
    };
    Ok((0..width)
        .map(|column| sum(column) / ids.len() as f64)
        .collect())
}

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [_, weights, tokens @ ..] = arguments else {
        return Err("usage: embed WEIGHTS TOKEN...".into());
    };
    let ids = tokens
        .iter()
        .map(|token| token.parse())
        .collect::<Result<Vec<i64>, _>>()?;
    if ids.is_empty() {
        return Err("give at least one token".into());
    }
    for value in embedding(&Model::open(Path::new(weights), 0)?, &ids)? {
        println!("{value}");
    }
    Ok(())
}

fn main() -> ExitCode {
    match run(&std::env::args().collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
