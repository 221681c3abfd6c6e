//! Trying again while calls fail.

use std::fmt::Display;

use drover_model::Backoff;

/// Pauses that grow while calls fail. Each new cause is logged once.
#[derive(Default)]
pub(crate) struct Retry {
    backoff: Backoff,
    said: String,
}

impl Retry {
    fn is_news(&self, error: &dyn Display) -> bool {
        self.said != error.to_string()
    }

    pub(crate) async fn after(&mut self, what: &str, error: &(dyn Display + Sync)) {
        if self.is_news(error) {
            self.said = error.to_string();
            tracing::warn!("cannot {what}: {error}");
        }
        let pause = self.backoff.next_jittered(&mut rand::rng());
        tokio::time::sleep(pause).await;
    }

    /// Waits before the next retry, and passes each new cause to `say`, for a task's events.
    pub(crate) async fn waiting_for(
        &mut self,
        what: &str,
        error: &(dyn Display + Sync),
        say: impl Fn(String),
    ) {
        if self.is_news(error) {
            say(format!("Waiting for {what}: {error}"));
        }
        self.after(&format!("get {what}"), error).await;
    }
}

/// Repeats `attempt` while its error `is_transient`.
pub(crate) async fn wait_for<T, E: Display + Sync, F: Future<Output = Result<T, E>>>(
    what: &str,
    say: impl Fn(String),
    is_transient: impl Fn(&E) -> bool,
    mut attempt: impl FnMut() -> F,
) -> Result<T, E> {
    let mut retry = Retry::default();
    loop {
        let error = match attempt().await {
            Err(error) if is_transient(&error) => error,
            outcome => return outcome,
        };
        retry.waiting_for(what, &error, &say).await;
    }
}
