//! Trying again while calls fail.

use std::fmt::Display;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Pauses that grow while calls fail. Each new cause is logged once.
#[derive(Default)]
pub(crate) struct Backoff {
    pause: Duration,
    said: String,
}

impl Backoff {
    fn is_news(&self, error: &dyn Display) -> bool {
        self.said != error.to_string()
    }

    pub(crate) async fn after(&mut self, what: &str, error: &(dyn Display + Sync)) {
        if self.is_news(error) {
            self.said = error.to_string();
            tracing::warn!("cannot {what}: {error}");
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }

    /// The same, where each new cause also goes to `say`, for a task's events.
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

/// Repeats `attempt` while its error `is_passing`.
pub(crate) async fn wait_for<T, E: Display + Sync, F: Future<Output = Result<T, E>>>(
    what: &str,
    say: impl Fn(String),
    is_passing: impl Fn(&E) -> bool,
    mut attempt: impl FnMut() -> F,
) -> Result<T, E> {
    let mut backoff = Backoff::default();
    loop {
        let error = match attempt().await {
            Err(error) if is_passing(&error) => error,
            outcome => return outcome,
        };
        backoff.waiting_for(what, &error, &say).await;
    }
}
