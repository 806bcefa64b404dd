//! Links the library in the folder that MODEL_DIR names, and finds it there at run time too.

fn main() {
    let folder =
        std::env::var("MODEL_DIR").expect("set MODEL_DIR to the folder of `tensel export`");
    let folder = std::fs::canonicalize(folder).expect("MODEL_DIR does not exist");
    println!("cargo:rerun-if-env-changed=MODEL_DIR");
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
}
