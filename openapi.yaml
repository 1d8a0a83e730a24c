openapi: 3.1.0
info:
  title: npuserve
  summary: The OpenAI API, served from an emulated NPU.
  version: 0.1.0
paths:
  /v1/chat/completions:
    post:
      summary: Create Chat Completion
      description: Answer a conversation.
      operationId: create_chat_completion
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ChatBody'
        required: true
      responses:
        '200':
          description: The answer or, with `stream`, server-sent events that end in
            `[DONE]`.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ChatReply'
            text/event-stream:
              schema:
                type: string
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /v1/completions:
    post:
      summary: Create Completion
      description: Continue one or more prompts.
      operationId: create_completion
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CompletionBody'
        required: true
      responses:
        '200':
          description: The answer or, with `stream`, server-sent events that end in
            `[DONE]`.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/CompletionReply'
            text/event-stream:
              schema:
                type: string
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /v1/models:
    get:
      summary: List Models
      description: The models served, and then their adapters.
      operationId: list_models
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ModelList'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /v1/models/{model}:
    get:
      summary: Retrieve Model
      description: One model. Its id may hold slashes.
      operationId: retrieve_model
      parameters:
      - name: model
        in: path
        required: true
        schema:
          type: string
          title: Model
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ModelCard'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /tokenize:
    post:
      summary: Tokenize
      description: The ids that a prompt, or a conversation, would be given.
      operationId: tokenize
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/TokenizeBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TokenizeReply'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /detokenize:
    post:
      summary: Detokenize
      description: The text of some ids, special tokens included.
      operationId: detokenize
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/DetokenizeBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/DetokenizeReply'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /health:
    get:
      summary: Health
      description: 200 while requests can be served, and otherwise 503.
      operationId: health
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                additionalProperties:
                  type: string
                type: object
                title: Response Health
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /metrics:
    get:
      summary: Metrics
      description: Prometheus metrics.
      operationId: metrics
      responses:
        '200':
          description: Successful Response
          content:
            text/plain: {}
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /v1/load_lora_adapter:
    post:
      summary: Load Lora Adapter
      description: Serve an adapter under a name. This route exists only with --lora-dir.
      operationId: load_lora_adapter
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/LoadAdapterBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            text/plain: {}
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
  /v1/unload_lora_adapter:
    post:
      summary: Unload Lora Adapter
      description: Stop serving an adapter; its live requests finish. This route exists
        only with --lora-dir.
      operationId: unload_lora_adapter
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/UnloadAdapterBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            text/plain: {}
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ErrorBody'
components:
  schemas:
    AssistantMessage:
      properties:
        role:
          type: string
          const: assistant
          title: Role
        content:
          type: string
          title: Content
        refusal:
          type: 'null'
          title: Refusal
      type: object
      required:
      - role
      - content
      - refusal
      title: AssistantMessage
    ChatBody:
      properties:
        add_generation_prompt:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Add Generation Prompt
        continue_final_message:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Continue Final Message
        min_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Min Tokens
        temperature:
          anyOf:
          - type: number
          - type: 'null'
          title: Temperature
        top_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Top P
        top_k:
          anyOf:
          - type: integer
          - type: 'null'
          title: Top K
        min_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Min P
        presence_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Presence Penalty
        frequency_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Frequency Penalty
        repetition_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Repetition Penalty
        logit_bias:
          anyOf:
          - additionalProperties:
              type: number
            type: object
          - type: 'null'
          title: Logit Bias
        seed:
          anyOf:
          - type: integer
          - type: 'null'
          title: Seed
        stop:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          - type: 'null'
          title: Stop
        stop_token_ids:
          anyOf:
          - items:
              type: integer
            type: array
          - type: 'null'
          title: Stop Token Ids
        ignore_eos:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Ignore Eos
        include_stop_str_in_output:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Include Stop Str In Output
        skip_special_tokens:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Skip Special Tokens
        cache_salt:
          anyOf:
          - type: string
            maxLength: 256
          - type: 'null'
          title: Cache Salt
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first model served.
        max_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Tokens
        n:
          anyOf:
          - type: integer
            maximum: 128.0
            minimum: 1.0
          - type: 'null'
          title: N
        best_of:
          anyOf:
          - type: integer
          - type: 'null'
          title: Best Of
          description: Only 1 or `n`, which change nothing.
        stream:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Stream
        stream_options:
          anyOf:
          - $ref: '#/components/schemas/StreamOptions'
          - type: 'null'
        return_token_ids:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Return Token Ids
        messages:
          items:
            $ref: '#/components/schemas/Message'
          type: array
          maxItems: 10000
          minItems: 1
          title: Messages
        max_completion_tokens:
          anyOf:
          - type: integer
            minimum: 0.0
          - type: 'null'
          title: Max Completion Tokens
        logprobs:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Logprobs
        top_logprobs:
          anyOf:
          - type: integer
            maximum: 20.0
            minimum: 0.0
          - type: 'null'
          title: Top Logprobs
      type: object
      required:
      - messages
      title: ChatBody
    ChatChoice:
      properties:
        index:
          type: integer
          title: Index
        logprobs:
          anyOf:
          - $ref: '#/components/schemas/ChatLogprobs'
          - type: 'null'
        finish_reason:
          anyOf:
          - type: string
            enum:
            - stop
            - length
          - type: 'null'
          title: Finish Reason
        token_ids:
          items:
            type: integer
          type: array
          title: Token Ids
        message:
          $ref: '#/components/schemas/AssistantMessage'
      type: object
      required:
      - index
      - logprobs
      - finish_reason
      - message
      title: ChatChoice
    ChatLogprobs:
      properties:
        content:
          items:
            $ref: '#/components/schemas/ChatTokenLogprob'
          type: array
          title: Content
        refusal:
          type: 'null'
          title: Refusal
      type: object
      required:
      - content
      - refusal
      title: ChatLogprobs
    ChatReply:
      properties:
        id:
          type: string
          title: Id
        created:
          type: integer
          title: Created
        model:
          type: string
          title: Model
        object:
          type: string
          const: chat.completion
          title: Object
        choices:
          items:
            $ref: '#/components/schemas/ChatChoice'
          type: array
          title: Choices
        usage:
          $ref: '#/components/schemas/Usage'
      type: object
      required:
      - id
      - created
      - model
      - object
      - choices
      - usage
      title: ChatReply
    ChatTokenLogprob:
      properties:
        token:
          type: string
          title: Token
        logprob:
          type: number
          title: Logprob
        bytes:
          items:
            type: integer
          type: array
          title: Bytes
        top_logprobs:
          items:
            $ref: '#/components/schemas/TopLogprob'
          type: array
          title: Top Logprobs
      type: object
      required:
      - token
      - logprob
      - bytes
      - top_logprobs
      title: ChatTokenLogprob
    CompletionBody:
      properties:
        min_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Min Tokens
        temperature:
          anyOf:
          - type: number
          - type: 'null'
          title: Temperature
        top_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Top P
        top_k:
          anyOf:
          - type: integer
          - type: 'null'
          title: Top K
        min_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Min P
        presence_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Presence Penalty
        frequency_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Frequency Penalty
        repetition_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Repetition Penalty
        logit_bias:
          anyOf:
          - additionalProperties:
              type: number
            type: object
          - type: 'null'
          title: Logit Bias
        seed:
          anyOf:
          - type: integer
          - type: 'null'
          title: Seed
        stop:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          - type: 'null'
          title: Stop
        stop_token_ids:
          anyOf:
          - items:
              type: integer
            type: array
          - type: 'null'
          title: Stop Token Ids
        ignore_eos:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Ignore Eos
        include_stop_str_in_output:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Include Stop Str In Output
        skip_special_tokens:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Skip Special Tokens
        cache_salt:
          anyOf:
          - type: string
            maxLength: 256
          - type: 'null'
          title: Cache Salt
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first model served.
        max_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Tokens
        n:
          anyOf:
          - type: integer
            maximum: 128.0
            minimum: 1.0
          - type: 'null'
          title: N
        best_of:
          anyOf:
          - type: integer
          - type: 'null'
          title: Best Of
          description: Only 1 or `n`, which change nothing.
        stream:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Stream
        stream_options:
          anyOf:
          - $ref: '#/components/schemas/StreamOptions'
          - type: 'null'
        return_token_ids:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Return Token Ids
        prompt:
          anyOf:
          - type: string
          - items:
              type: integer
            type: array
          - items:
              type: string
            type: array
          - items:
              items:
                type: integer
              type: array
            type: array
          title: Prompt
        echo:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Echo
        logprobs:
          anyOf:
          - type: integer
          - type: 'null'
          title: Logprobs
        add_special_tokens:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Add Special Tokens
      type: object
      required:
      - prompt
      title: CompletionBody
    CompletionChoice:
      properties:
        index:
          type: integer
          title: Index
        text:
          type: string
          title: Text
        logprobs:
          anyOf:
          - $ref: '#/components/schemas/CompletionLogprobs'
          - type: 'null'
        finish_reason:
          anyOf:
          - type: string
            enum:
            - stop
            - length
          - type: 'null'
          title: Finish Reason
        token_ids:
          items:
            type: integer
          type: array
          title: Token Ids
      type: object
      required:
      - index
      - text
      - logprobs
      - finish_reason
      title: CompletionChoice
    CompletionLogprobs:
      properties:
        tokens:
          items:
            type: string
          type: array
          title: Tokens
        token_logprobs:
          items:
            anyOf:
            - type: number
            - type: 'null'
          type: array
          title: Token Logprobs
        top_logprobs:
          items:
            anyOf:
            - additionalProperties:
                type: number
              type: object
            - type: 'null'
          type: array
          title: Top Logprobs
        text_offset:
          items:
            type: integer
          type: array
          title: Text Offset
      type: object
      required:
      - tokens
      - token_logprobs
      - top_logprobs
      - text_offset
      title: CompletionLogprobs
    CompletionReply:
      properties:
        id:
          type: string
          title: Id
        created:
          type: integer
          title: Created
        model:
          type: string
          title: Model
        object:
          type: string
          const: text_completion
          title: Object
        choices:
          items:
            $ref: '#/components/schemas/CompletionChoice'
          type: array
          title: Choices
        usage:
          anyOf:
          - $ref: '#/components/schemas/Usage'
          - type: 'null'
      type: object
      required:
      - id
      - created
      - model
      - object
      - choices
      - usage
      title: CompletionReply
    ContentPart:
      properties:
        type:
          type: string
          title: Type
        text:
          anyOf:
          - type: string
          - type: 'null'
          title: Text
        refusal:
          anyOf:
          - type: string
          - type: 'null'
          title: Refusal
      type: object
      required:
      - type
      title: ContentPart
    DetokenizeBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
        tokens:
          items:
            type: integer
          type: array
          title: Tokens
      type: object
      required:
      - tokens
      title: DetokenizeBody
    DetokenizeReply:
      properties:
        prompt:
          type: string
          title: Prompt
      type: object
      required:
      - prompt
      title: DetokenizeReply
    ErrorBody:
      properties:
        error:
          $ref: '#/components/schemas/ErrorDetail'
      type: object
      required:
      - error
      title: ErrorBody
    ErrorDetail:
      properties:
        message:
          type: string
          title: Message
        type:
          type: string
          title: Type
        param:
          anyOf:
          - type: string
          - type: 'null'
          title: Param
        code:
          anyOf:
          - type: string
          - type: 'null'
          title: Code
      type: object
      required:
      - message
      - type
      - param
      - code
      title: ErrorDetail
    LoadAdapterBody:
      properties:
        lora_name:
          type: string
          title: Lora Name
        lora_path:
          type: string
          maxLength: 4096
          title: Lora Path
          description: A folder inside --lora-dir.
        load_inplace:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Load Inplace
          description: Replace an adapter of this name.
        base_model_name:
          anyOf:
          - type: string
          - type: 'null'
          title: Base Model Name
          description: Needed if it fits several models.
      type: object
      required:
      - lora_name
      - lora_path
      title: LoadAdapterBody
    Message:
      properties:
        role:
          type: string
          enum:
          - system
          - developer
          - user
          - assistant
          title: Role
        content:
          anyOf:
          - type: string
          - items:
              $ref: '#/components/schemas/ContentPart'
            type: array
          - type: 'null'
          title: Content
        name:
          anyOf:
          - type: string
          - type: 'null'
          title: Name
      type: object
      required:
      - role
      title: Message
    ModelCard:
      properties:
        id:
          type: string
          title: Id
        object:
          type: string
          const: model
          title: Object
        created:
          type: integer
          title: Created
        owned_by:
          type: string
          title: Owned By
        max_model_len:
          type: integer
          title: Max Model Len
        parent:
          anyOf:
          - type: string
          - type: 'null'
          title: Parent
      type: object
      required:
      - id
      - object
      - created
      - owned_by
      - max_model_len
      - parent
      title: ModelCard
    ModelList:
      properties:
        object:
          type: string
          const: list
          title: Object
        data:
          items:
            $ref: '#/components/schemas/ModelCard'
          type: array
          title: Data
      type: object
      required:
      - object
      - data
      title: ModelList
    PromptTokensDetails:
      properties:
        cached_tokens:
          type: integer
          title: Cached Tokens
      type: object
      required:
      - cached_tokens
      title: PromptTokensDetails
    StreamOptions:
      properties:
        include_usage:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Include Usage
      type: object
      title: StreamOptions
    TokenizeBody:
      properties:
        add_generation_prompt:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Add Generation Prompt
        continue_final_message:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Continue Final Message
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
        prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Prompt
        messages:
          anyOf:
          - items:
              $ref: '#/components/schemas/Message'
            type: array
            maxItems: 10000
            minItems: 1
          - type: 'null'
          title: Messages
        add_special_tokens:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Add Special Tokens
        return_token_strs:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Return Token Strs
      type: object
      title: TokenizeBody
    TokenizeReply:
      properties:
        count:
          type: integer
          title: Count
        max_model_len:
          type: integer
          title: Max Model Len
        tokens:
          items:
            type: integer
          type: array
          title: Tokens
        token_strs:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Token Strs
      type: object
      required:
      - count
      - max_model_len
      - tokens
      - token_strs
      title: TokenizeReply
    TopLogprob:
      properties:
        token:
          type: string
          title: Token
        logprob:
          type: number
          title: Logprob
        bytes:
          items:
            type: integer
          type: array
          title: Bytes
      type: object
      required:
      - token
      - logprob
      - bytes
      title: TopLogprob
    UnloadAdapterBody:
      properties:
        lora_name:
          type: string
          title: Lora Name
      type: object
      required:
      - lora_name
      title: UnloadAdapterBody
    Usage:
      properties:
        prompt_tokens:
          type: integer
          title: Prompt Tokens
        completion_tokens:
          type: integer
          title: Completion Tokens
        total_tokens:
          type: integer
          title: Total Tokens
        prompt_tokens_details:
          $ref: '#/components/schemas/PromptTokensDetails'
      type: object
      required:
      - prompt_tokens
      - completion_tokens
      - total_tokens
      - prompt_tokens_details
      title: Usage
