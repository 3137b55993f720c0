fn main() -> std::process::ExitCode {
    hmtt::main()
}
