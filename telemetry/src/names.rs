//! Attribute names. They follow semantic conventions 1.41, whose GenAI part is not stable yet.

pub(crate) const PIPELINE_NAME: &str = "cicd.pipeline.name";
pub(crate) const PIPELINE_RUN_ID: &str = "cicd.pipeline.run.id";
pub(crate) const PIPELINE_RESULT: &str = "cicd.pipeline.result";
pub(crate) const TASK_NAME: &str = "cicd.pipeline.task.name";
pub(crate) const TASK_RUN_ID: &str = "cicd.pipeline.task.run.id";
pub(crate) const TASK_RESULT: &str = "cicd.pipeline.task.run.result";
pub(crate) const WORKER_NAME: &str = "cicd.worker.name";
pub(crate) const REPOSITORY: &str = "vcs.repository.name";
pub(crate) const HEAD_NAME: &str = "vcs.ref.head.name";
pub(crate) const HEAD_REVISION: &str = "vcs.ref.head.revision";
pub(crate) const USER: &str = "user.name";
pub(crate) const ERROR_TYPE: &str = "error.type";

pub(crate) const OPERATION: &str = "gen_ai.operation.name";
pub(crate) const PROVIDER: &str = "gen_ai.provider.name";
pub(crate) const AGENT_NAME: &str = "gen_ai.agent.name";
pub(crate) const REQUEST_MODEL: &str = "gen_ai.request.model";
pub(crate) const RESPONSE_MODEL: &str = "gen_ai.response.model";
pub(crate) const CONVERSATION: &str = "gen_ai.conversation.id";
pub(crate) const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub(crate) const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub(crate) const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
pub(crate) const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_creation.input_tokens";
pub(crate) const REASONING_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";
pub(crate) const INPUT_MESSAGES: &str = "gen_ai.input.messages";
pub(crate) const OUTPUT_MESSAGES: &str = "gen_ai.output.messages";
pub(crate) const TOOL_NAME: &str = "gen_ai.tool.name";
pub(crate) const TOOL_TYPE: &str = "gen_ai.tool.type";
pub(crate) const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";
pub(crate) const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";
pub(crate) const TOOL_RESULT: &str = "gen_ai.tool.call.result";

// These have no convention.
pub(crate) const BATCH: &str = "hexfleet.batch";
pub(crate) const SIGNAL: &str = "hexfleet.signal";
pub(crate) const PREPARATION_RESULT: &str = "hexfleet.result";
pub(crate) const VISIT: &str = "hexfleet.visit";
pub(crate) const COST: &str = "hexfleet.cost.usd";
pub(crate) const COST_IS_PARTIAL: &str = "hexfleet.cost.is_partial";
pub(crate) const ESTIMATED_COST: &str = "hexfleet.cost.estimated_usd";
