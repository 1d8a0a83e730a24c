openapi: 3.1.0
info:
  title: npuserve
  summary: The OpenAI API, served from an emulated NPU.
  description: With `--api-key`, all but /health and /metrics need it as a bearer
    token.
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
          description: The answer or, with `stream`, server-sent events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ChatReply'
            text/event-stream:
              schema:
                properties:
                  data:
                    type: string
                type: object
                required:
                - data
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
          description: The answer or, with `stream`, server-sent events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/CompletionReply'
            text/event-stream:
              schema:
                properties:
                  data:
                    type: string
                type: object
                required:
                - data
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
  /v1/responses:
    post:
      summary: Create Response
      description: Answer a conversation of items.
      operationId: create_response
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ResponsesBody'
        required: true
      responses:
        '200':
          description: The answer or, with `stream`, server-sent events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ResponseReply'
            text/event-stream:
              schema:
                properties:
                  data:
                    type: string
                type: object
                required:
                - data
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
  /v1/audio/transcriptions:
    post:
      summary: Create Transcription
      description: A recording's text, in its own language.
      operationId: create_transcription
      requestBody:
        content:
          multipart/form-data:
            schema:
              $ref: '#/components/schemas/AudioForm'
        required: true
      responses:
        '200':
          description: The text in `response_format` or, with `stream`, server-sent
            events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TranscriptionReply'
            text/event-stream:
              schema:
                properties:
                  data:
                    type: string
                type: object
                required:
                - data
            text/plain:
              schema:
                type: string
            text/vtt:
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
  /v1/audio/translations:
    post:
      summary: Create Translation
      description: A recording's text, in English.
      operationId: create_translation
      requestBody:
        content:
          multipart/form-data:
            schema:
              $ref: '#/components/schemas/AudioForm'
        required: true
      responses:
        '200':
          description: The text in `response_format` or, with `stream`, server-sent
            events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TranscriptionReply'
            text/event-stream:
              schema:
                properties:
                  data:
                    type: string
                type: object
                required:
                - data
            text/plain:
              schema:
                type: string
            text/vtt:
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
  /v1/embeddings:
    post:
      summary: Create Embedding
      description: A vector for each input.
      operationId: create_embedding
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/EmbeddingBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/EmbeddingReply'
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
  /pooling:
    post:
      summary: Create Pooling
      description: A vector for each token of each input.
      operationId: create_pooling
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/PoolingBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/PoolingReply'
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
  /v1/rerank:
    post:
      summary: Rerank V1
      description: Documents in order of their relevance to a query.
      operationId: rerank_v1
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RerankBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/RerankReply'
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
  /rerank:
    post:
      summary: Rerank
      description: Documents in order of their relevance to a query.
      operationId: rerank
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RerankBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/RerankReply'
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
  /v2/rerank:
    post:
      summary: Rerank V2
      description: 'With Cohere''s defaults: scores lie in 0 to 1, and long documents
        are cut.'
      operationId: rerank_v2
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RerankBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/RerankReply'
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
  /classify:
    post:
      summary: Classify
      description: Labels for each text, its tokens, or the image or sound at a URL;
        or tokens for masks.
      operationId: classify
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ClassifyBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ClassifyReply'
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
  /v1/forecast:
    post:
      summary: Create Forecast
      description: 'How a time series continues: its mean, quantiles and any sample
        paths.'
      operationId: create_forecast
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ForecastBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ForecastReply'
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
      description: The models offered, loaded or not, and then their adapters.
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
  /models:
    get:
      summary: List Models As Llama Cpp
      description: The models offered, loaded or not, and then their adapters.
      operationId: list_models_as_llama_cpp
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
  /models/load:
    post:
      summary: Load Model
      description: Load a model that is offered. The reply comes when it is ready.
      operationId: load_model
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NamedModelBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Success'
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
  /models/unload:
    post:
      summary: Unload Model
      description: Give a model's memory back. The reply comes when its live requests
        have finished.
      operationId: unload_model
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NamedModelBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Success'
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
  /stats:
    get:
      summary: Stats
      description: Each model's state, queue, batch and KV blocks at this moment.
        Tokens count from its load.
      operationId: stats
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Stats'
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
    Allowed:
      properties:
        mode:
          type: string
          enum:
          - auto
          - required
          title: Mode
        tools:
          items:
            $ref: '#/components/schemas/FunctionTool'
          type: array
          title: Tools
      type: object
      required:
      - mode
      - tools
      title: Allowed
    AllowedFlatTools:
      properties:
        type:
          type: string
          const: allowed_tools
          title: Type
        mode:
          type: string
          enum:
          - auto
          - required
          title: Mode
        tools:
          items:
            $ref: '#/components/schemas/FlatTool'
          type: array
          title: Tools
      type: object
      required:
      - type
      - mode
      - tools
      title: AllowedFlatTools
    AllowedTools:
      properties:
        type:
          type: string
          const: allowed_tools
          title: Type
        allowed_tools:
          $ref: '#/components/schemas/Allowed'
      type: object
      required:
      - type
      - allowed_tools
      title: AllowedTools
    AssistantMessage:
      properties:
        role:
          type: string
          const: assistant
          title: Role
        content:
          anyOf:
          - type: string
          - type: 'null'
          title: Content
        refusal:
          type: 'null'
          title: Refusal
        reasoning_content:
          type: string
          title: Reasoning Content
        tool_calls:
          items:
            $ref: '#/components/schemas/Call'
          type: array
          title: Tool Calls
      type: object
      required:
      - role
      - content
      - refusal
      title: AssistantMessage
    AudioForm:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first speech model served.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        file:
          type: string
          format: binary
          contentMediaType: application/octet-stream
          title: File
        language:
          anyOf:
          - type: string
          - type: 'null'
          title: Language
          description: A code or a name; by default, `auto`.
        to_language:
          anyOf:
          - type: string
            const: en
          - type: 'null'
          title: To Language
          description: For translations alone.
        multilingual:
          type: boolean
          title: Multilingual
          description: Detect the language of each stretch of speech.
          default: false
        prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Prompt
        hotwords:
          items:
            type: string
          type: array
          title: Hotwords
          description: Names and terms to expect.
          default: []
        temperature:
          anyOf:
          - type: number
          - type: 'null'
          title: Temperature
        response_format:
          type: string
          enum:
          - json
          - text
          - srt
          - vtt
          - verbose_json
          title: Response Format
          default: json
        stream:
          type: boolean
          title: Stream
          default: false
        timestamp_granularities[]:
          items:
            type: string
            enum:
            - word
            - segment
          type: array
          title: Timestamp Granularities[]
          default: []
      type: object
      required:
      - file
      title: AudioForm
    BatchRow:
      properties:
        phase:
          type: string
          enum:
          - prefill
          - decode
          title: Phase
        prompt_tokens:
          type: integer
          title: Prompt Tokens
        generated_tokens:
          type: integer
          title: Generated Tokens
        blocks:
          type: integer
          title: Blocks
        adapter:
          anyOf:
          - type: string
          - type: 'null'
          title: Adapter
      type: object
      required:
      - phase
      - prompt_tokens
      - generated_tokens
      - blocks
      - adapter
      title: BatchRow
    Call:
      properties:
        id:
          type: string
          title: Id
        type:
          type: string
          const: function
          title: Type
        function:
          $ref: '#/components/schemas/FunctionCall'
      type: object
      required:
      - id
      - type
      - function
      title: Call
    CallItem:
      properties:
        name:
          type: string
          title: Name
        arguments:
          anyOf:
          - type: string
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Arguments
        type:
          type: string
          const: function_call
          title: Type
        call_id:
          type: string
          title: Call Id
      type: object
      required:
      - name
      - type
      - call_id
      title: CallItem
    CalledFunction:
      properties:
        name:
          type: string
          title: Name
        arguments:
          anyOf:
          - type: string
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Arguments
      type: object
      required:
      - name
      title: CalledFunction
    Candidate:
      properties:
        token_id:
          type: integer
          title: Token Id
        token:
          type: string
          title: Token
        score:
          type: number
          title: Score
      type: object
      required:
      - token_id
      - token
      - score
      title: Candidate
    ChatBody:
      properties:
        tools:
          anyOf:
          - items:
              $ref: '#/components/schemas/FunctionTool'
            type: array
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - type: string
            enum:
            - none
            - auto
            - required
          - $ref: '#/components/schemas/FunctionTool'
          - $ref: '#/components/schemas/AllowedTools'
          - type: 'null'
          title: Tool Choice
        parallel_tool_calls:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Parallel Tool Calls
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
        chat_template_kwargs:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Chat Template Kwargs
        reasoning_effort:
          anyOf:
          - type: string
            maxLength: 32
          - type: 'null'
          title: Reasoning Effort
        structured_outputs:
          anyOf:
          - $ref: '#/components/schemas/StructuredFields'
          - type: 'null'
        grammar:
          anyOf:
          - type: string
          - type: 'null'
          title: Grammar
          description: In GBNF, as in llama.cpp.
        json_schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Json Schema
          description: As in llama.cpp.
        response_format:
          anyOf:
          - $ref: '#/components/schemas/ResponseFormat'
          - type: 'null'
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first model served.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        n_predict:
          anyOf:
          - type: integer
            minimum: -2.0
          - type: 'null'
          title: N Predict
          description: Replaces `max_tokens`; -1 is no limit.
        repeat_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Repeat Penalty
          description: Means `repetition_penalty`.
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
        repeat_last_n:
          anyOf:
          - type: integer
          - type: 'null'
          title: Repeat Last N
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
        max_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Tokens
        n:
          anyOf:
          - type: integer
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
          - type: string
            const: tool_calls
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
    Classified:
      properties:
        index:
          type: integer
          title: Index
        label:
          type: string
          title: Label
        probs:
          items:
            type: number
          type: array
          title: Probs
        num_classes:
          type: integer
          title: Num Classes
        tokens:
          items:
            $ref: '#/components/schemas/TokenLabel'
          type: array
          title: Tokens
        masks:
          items:
            $ref: '#/components/schemas/MaskFill'
          type: array
          title: Masks
      type: object
      required:
      - index
      title: Classified
    ClassifyBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first that can do it.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: Cut what is too long, not refuse it.
        input:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          title: Input
        top_k:
          anyOf:
          - type: integer
          - type: 'null'
          title: Top K
          description: Candidates for each masked token; 5 by default.
      type: object
      required:
      - input
      title: ClassifyBody
    ClassifyReply:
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
          const: list
          title: Object
        usage:
          $ref: '#/components/schemas/InputUsage'
        data:
          items:
            $ref: '#/components/schemas/Classified'
          type: array
          title: Data
      type: object
      required:
      - id
      - created
      - model
      - object
      - usage
      - data
      title: ClassifyReply
    CompletionBody:
      properties:
        structured_outputs:
          anyOf:
          - $ref: '#/components/schemas/StructuredFields'
          - type: 'null'
        grammar:
          anyOf:
          - type: string
          - type: 'null'
          title: Grammar
          description: In GBNF, as in llama.cpp.
        json_schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Json Schema
          description: As in llama.cpp.
        response_format:
          anyOf:
          - $ref: '#/components/schemas/ResponseFormat'
          - type: 'null'
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first model served.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        n_predict:
          anyOf:
          - type: integer
            minimum: -2.0
          - type: 'null'
          title: N Predict
          description: Replaces `max_tokens`; -1 is no limit.
        repeat_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Repeat Penalty
          description: Means `repetition_penalty`.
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
        repeat_last_n:
          anyOf:
          - type: integer
          - type: 'null'
          title: Repeat Last N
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
        max_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Tokens
        n:
          anyOf:
          - type: integer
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
    CompletionTokensDetails:
      properties:
        reasoning_tokens:
          type: integer
          title: Reasoning Tokens
      type: object
      required:
      - reasoning_tokens
      title: CompletionTokensDetails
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
        image_url:
          anyOf:
          - $ref: '#/components/schemas/ImageUrl'
          - type: string
          - type: 'null'
          title: Image Url
        detail:
          anyOf:
          - type: string
            enum:
            - auto
            - low
            - high
            - original
          - type: 'null'
          title: Detail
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
    Document:
      properties:
        text:
          type: string
          title: Text
      type: object
      required:
      - text
      title: Document
    DurationUsage:
      properties:
        type:
          type: string
          const: duration
          title: Type
        seconds:
          type: integer
          title: Seconds
      type: object
      required:
      - type
      - seconds
      title: DurationUsage
    Embedding:
      properties:
        index:
          type: integer
          title: Index
        object:
          type: string
          const: embedding
          title: Object
        embedding:
          anyOf:
          - items:
              type: number
            type: array
          - type: string
          title: Embedding
      type: object
      required:
      - index
      - object
      - embedding
      title: Embedding
    EmbeddingBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first that can do it.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: Cut what is too long, not refuse it.
        input:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          - items:
              type: integer
            type: array
          - items:
              items:
                type: integer
              type: array
            type: array
          title: Input
        input_ids:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Input Ids
          description: Says that ids are this model's own.
        encoding_format:
          anyOf:
          - type: string
            enum:
            - float
            - base64
          - type: 'null'
          title: Encoding Format
        dimensions:
          anyOf:
          - type: integer
          - type: 'null'
          title: Dimensions
        prompt_name:
          anyOf:
          - type: string
          - type: 'null'
          title: Prompt Name
      type: object
      required:
      - input
      title: EmbeddingBody
    EmbeddingReply:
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
          const: list
          title: Object
        usage:
          $ref: '#/components/schemas/InputUsage'
        data:
          items:
            $ref: '#/components/schemas/Embedding'
          type: array
          title: Data
      type: object
      required:
      - id
      - created
      - model
      - object
      - usage
      - data
      title: EmbeddingReply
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
    FlatTool:
      properties:
        name:
          type: string
          title: Name
        description:
          anyOf:
          - type: string
          - type: 'null'
          title: Description
        parameters:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Parameters
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
        type:
          type: string
          const: function
          title: Type
      type: object
      required:
      - name
      - type
      title: FlatTool
    ForecastBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first forecaster served.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        past_values:
          anyOf:
          - items:
              anyOf:
              - type: number
              - type: 'null'
            type: array
          - items:
              items:
                anyOf:
                - type: number
                - type: 'null'
              type: array
            type: array
          title: Past Values
        past_time_features:
          anyOf:
          - items:
              items:
                anyOf:
                - type: number
                - type: 'null'
              type: array
            type: array
          - type: 'null'
          title: Past Time Features
        future_time_features:
          anyOf:
          - items:
              items:
                anyOf:
                - type: number
                - type: 'null'
              type: array
            type: array
          - type: 'null'
          title: Future Time Features
          description: A row for each step to forecast.
        static_categorical_features:
          anyOf:
          - items:
              anyOf:
              - type: number
              - type: 'null'
            type: array
          - type: 'null'
          title: Static Categorical Features
        static_real_features:
          anyOf:
          - items:
              anyOf:
              - type: number
              - type: 'null'
            type: array
          - type: 'null'
          title: Static Real Features
        prediction_length:
          anyOf:
          - type: integer
          - type: 'null'
          title: Prediction Length
          description: Steps to forecast. By default, the model's own.
        num_samples:
          anyOf:
          - type: integer
          - type: 'null'
          title: Num Samples
          description: By default, as the model's config says.
        quantiles:
          anyOf:
          - items:
              type: number
              maximum: 1.0
              minimum: 0.0
            type: array
            maxItems: 100
          - type: 'null'
          title: Quantiles
        seed:
          anyOf:
          - type: integer
          - type: 'null'
          title: Seed
      type: object
      required:
      - past_values
      title: ForecastBody
    ForecastReply:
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
          const: forecast
          title: Object
        samples:
          items:
            anyOf:
            - items:
                type: number
              type: array
            - items:
                items:
                  type: number
                type: array
              type: array
          type: array
          title: Samples
        mean:
          anyOf:
          - items:
              type: number
            type: array
          - items:
              items:
                type: number
              type: array
            type: array
          title: Mean
        quantiles:
          additionalProperties:
            anyOf:
            - items:
                type: number
              type: array
            - items:
                items:
                  type: number
                type: array
              type: array
          type: object
          title: Quantiles
      type: object
      required:
      - id
      - created
      - model
      - object
      - samples
      - mean
      - quantiles
      title: ForecastReply
    Function:
      properties:
        name:
          type: string
          title: Name
        description:
          anyOf:
          - type: string
          - type: 'null'
          title: Description
        parameters:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Parameters
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
      type: object
      required:
      - name
      title: Function
    FunctionCall:
      properties:
        name:
          type: string
          title: Name
        arguments:
          type: string
          title: Arguments
      type: object
      required:
      - arguments
      title: FunctionCall
    FunctionTool:
      properties:
        type:
          type: string
          const: function
          title: Type
          default: function
        function:
          $ref: '#/components/schemas/Function'
      type: object
      required:
      - function
      title: FunctionTool
    ImageUrl:
      properties:
        url:
          type: string
          title: Url
        detail:
          anyOf:
          - type: string
            enum:
            - auto
            - low
            - high
            - original
          - type: 'null'
          title: Detail
      type: object
      required:
      - url
      title: ImageUrl
    InputUsage:
      properties:
        prompt_tokens:
          type: integer
          title: Prompt Tokens
        total_tokens:
          type: integer
          title: Total Tokens
      type: object
      required:
      - prompt_tokens
      - total_tokens
      title: InputUsage
    KvBlocks:
      properties:
        total:
          type: integer
          title: Total
          default: 0
        held:
          type: integer
          title: Held
          default: 0
        cached:
          type: integer
          title: Cached
          default: 0
      type: object
      title: KvBlocks
    LiveModel:
      properties:
        name:
          type: string
          title: Name
        state:
          type: string
          title: State
        error:
          anyOf:
          - type: string
          - type: 'null'
          title: Error
        memory_bytes:
          type: integer
          title: Memory Bytes
        abilities:
          items:
            type: string
          type: array
          title: Abilities
        adapters:
          items:
            type: string
          type: array
          title: Adapters
        running:
          type: integer
          title: Running
        waiting:
          type: integer
          title: Waiting
        prompt_tokens:
          type: integer
          title: Prompt Tokens
        generated_tokens:
          type: integer
          title: Generated Tokens
        preemptions:
          type: integer
          title: Preemptions
        kv_blocks:
          $ref: '#/components/schemas/KvBlocks'
        batch:
          items:
            $ref: '#/components/schemas/BatchRow'
          type: array
          title: Batch
      type: object
      required:
      - name
      - state
      - error
      - memory_bytes
      - abilities
      - adapters
      - running
      - waiting
      - prompt_tokens
      - generated_tokens
      - preemptions
      - kv_blocks
      - batch
      title: LiveModel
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
    LoadStatus:
      properties:
        value:
          type: string
          enum:
          - unloaded
          - loading
          - loaded
          - unloading
          title: Value
        failed:
          type: boolean
          title: Failed
        error:
          type: string
          title: Error
      type: object
      required:
      - value
      title: LoadStatus
    MaskFill:
      properties:
        start:
          type: integer
          title: Start
        end:
          type: integer
          title: End
        candidates:
          items:
            $ref: '#/components/schemas/Candidate'
          type: array
          title: Candidates
      type: object
      required:
      - start
      - end
      - candidates
      title: MaskFill
    Message:
      properties:
        role:
          type: string
          enum:
          - system
          - developer
          - user
          - assistant
          - tool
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
        reasoning_content:
          anyOf:
          - type: string
          - type: 'null'
          title: Reasoning Content
        reasoning:
          anyOf:
          - type: string
          - type: 'null'
          title: Reasoning
          description: Another name for `reasoning_content`.
        tool_calls:
          anyOf:
          - items:
              $ref: '#/components/schemas/PastCall'
            type: array
            maxItems: 1024
          - type: 'null'
          title: Tool Calls
        tool_call_id:
          anyOf:
          - type: string
          - type: 'null'
          title: Tool Call Id
      type: object
      required:
      - role
      title: Message
    MessageItem:
      properties:
        type:
          anyOf:
          - type: string
            const: message
          - type: 'null'
          title: Type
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
          title: Content
      type: object
      required:
      - role
      - content
      title: MessageItem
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
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Model Len
        parent:
          anyOf:
          - type: string
          - type: 'null'
          title: Parent
        abilities:
          items:
            type: string
          type: array
          title: Abilities
        status:
          $ref: '#/components/schemas/LoadStatus'
      type: object
      required:
      - id
      - object
      - created
      - owned_by
      - max_model_len
      - parent
      - abilities
      - status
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
    NamedModelBody:
      properties:
        model:
          type: string
          title: Model
      type: object
      required:
      - model
      title: NamedModelBody
    NamedSchema:
      properties:
        schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Schema
      type: object
      title: NamedSchema
    PastCall:
      properties:
        id:
          type: string
          title: Id
        type:
          anyOf:
          - type: string
            const: function
          - type: 'null'
          title: Type
        function:
          $ref: '#/components/schemas/CalledFunction'
      type: object
      required:
      - id
      - function
      title: PastCall
    Pooled:
      properties:
        index:
          type: integer
          title: Index
        object:
          type: string
          const: pooling
          title: Object
        shape:
          prefixItems:
          - type: integer
          - type: integer
          type: array
          maxItems: 2
          minItems: 2
          title: Shape
        data:
          anyOf:
          - items:
              items:
                type: number
              type: array
            type: array
          - type: string
          title: Data
        hidden_states:
          anyOf:
          - items:
              items:
                items:
                  type: number
                type: array
              type: array
            type: array
          - type: string
          title: Hidden States
        attentions:
          anyOf:
          - items:
              items:
                items:
                  items:
                    type: number
                  type: array
                type: array
              type: array
            type: array
          - type: string
          title: Attentions
      type: object
      required:
      - index
      - object
      - shape
      - data
      title: Pooled
    PoolingBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first that can do it.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: Cut what is too long, not refuse it.
        input:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          - items:
              type: integer
            type: array
          - items:
              items:
                type: integer
              type: array
            type: array
          title: Input
        input_ids:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Input Ids
          description: Says that ids are this model's own.
        encoding_format:
          anyOf:
          - type: string
            enum:
            - float
            - base64
          - type: 'null'
          title: Encoding Format
        task:
          anyOf:
          - type: string
            const: token_embed
          - type: 'null'
          title: Task
        output_hidden_states:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Output Hidden States
        output_attentions:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Output Attentions
      type: object
      required:
      - input
      title: PoolingBody
    PoolingReply:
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
          const: list
          title: Object
        usage:
          $ref: '#/components/schemas/InputUsage'
        data:
          items:
            $ref: '#/components/schemas/Pooled'
          type: array
          title: Data
      type: object
      required:
      - id
      - created
      - model
      - object
      - usage
      - data
      title: PoolingReply
    PromptTokensDetails:
      properties:
        cached_tokens:
          type: integer
          title: Cached Tokens
      type: object
      required:
      - cached_tokens
      title: PromptTokensDetails
    Ranked:
      properties:
        index:
          type: integer
          title: Index
        relevance_score:
          type: number
          title: Relevance Score
        document:
          $ref: '#/components/schemas/Document'
      type: object
      required:
      - index
      - relevance_score
      title: Ranked
    ReasoningItem:
      properties:
        type:
          type: string
          const: reasoning
          title: Type
        content:
          anyOf:
          - items:
              $ref: '#/components/schemas/ContentPart'
            type: array
          - type: 'null'
          title: Content
      type: object
      required:
      - type
      title: ReasoningItem
    ReasoningOptions:
      properties:
        effort:
          anyOf:
          - type: string
            maxLength: 32
          - type: 'null'
          title: Effort
      type: object
      title: ReasoningOptions
    RerankBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first that can do it.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: Cut what is too long, not refuse it.
        query:
          type: string
          title: Query
        documents:
          items:
            anyOf:
            - type: string
            - $ref: '#/components/schemas/Document'
          type: array
          title: Documents
        top_n:
          anyOf:
          - type: integer
            minimum: 0.0
          - type: 'null'
          title: Top N
          description: 0, as in vLLM, means all.
        return_documents:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Return Documents
          description: True by default.
        max_tokens_per_doc:
          anyOf:
          - type: integer
            minimum: 1.0
          - type: 'null'
          title: Max Tokens Per Doc
          description: Longer documents are cut.
        raw_scores:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Raw Scores
          description: True gives logits, and false gives scores from 0 to 1.
      type: object
      required:
      - query
      - documents
      title: RerankBody
    RerankReply:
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
          const: list
          title: Object
        usage:
          $ref: '#/components/schemas/InputUsage'
        results:
          items:
            $ref: '#/components/schemas/Ranked'
          type: array
          title: Results
      type: object
      required:
      - id
      - created
      - model
      - object
      - usage
      - results
      title: RerankReply
    ResponseFormat:
      properties:
        type:
          type: string
          enum:
          - text
          - json_object
          - json_schema
          title: Type
        json_schema:
          anyOf:
          - $ref: '#/components/schemas/NamedSchema'
          - type: 'null'
          description: It is enforced, `strict` or not.
        schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Schema
          description: As in llama.cpp.
      type: object
      required:
      - type
      title: ResponseFormat
    ResponseReply:
      properties:
        instructions:
          anyOf:
          - type: string
          - type: 'null'
          title: Instructions
        max_output_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Output Tokens
        metadata:
          additionalProperties:
            type: string
          type: object
          title: Metadata
        parallel_tool_calls:
          type: boolean
          title: Parallel Tool Calls
        previous_response_id:
          type: 'null'
          title: Previous Response Id
        store:
          type: boolean
          const: false
          title: Store
        temperature:
          type: number
          title: Temperature
        text:
          additionalProperties: true
          type: object
          title: Text
        tool_choice:
          anyOf:
          - type: string
          - additionalProperties: true
            type: object
          title: Tool Choice
        tools:
          items:
            additionalProperties: true
            type: object
          type: array
          title: Tools
        top_p:
          type: number
          title: Top P
        id:
          type: string
          title: Id
        object:
          type: string
          const: response
          title: Object
        created_at:
          type: integer
          title: Created At
        model:
          type: string
          title: Model
        status:
          type: string
          enum:
          - in_progress
          - completed
          - incomplete
          - failed
          title: Status
        error:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Error
        incomplete_details:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Incomplete Details
        output:
          items:
            additionalProperties: true
            type: object
          type: array
          title: Output
        usage:
          anyOf:
          - $ref: '#/components/schemas/ResponseUsage'
          - type: 'null'
      type: object
      required:
      - instructions
      - max_output_tokens
      - metadata
      - parallel_tool_calls
      - previous_response_id
      - store
      - temperature
      - text
      - tool_choice
      - tools
      - top_p
      - id
      - object
      - created_at
      - model
      - status
      - error
      - incomplete_details
      - output
      - usage
      title: ResponseReply
    ResponseUsage:
      properties:
        input_tokens:
          type: integer
          title: Input Tokens
        input_tokens_details:
          additionalProperties:
            type: integer
          type: object
          title: Input Tokens Details
        output_tokens:
          type: integer
          title: Output Tokens
        output_tokens_details:
          additionalProperties:
            type: integer
          type: object
          title: Output Tokens Details
        total_tokens:
          type: integer
          title: Total Tokens
      type: object
      required:
      - input_tokens
      - input_tokens_details
      - output_tokens
      - output_tokens_details
      - total_tokens
      title: ResponseUsage
    ResponsesBody:
      properties:
        structured_outputs:
          anyOf:
          - $ref: '#/components/schemas/StructuredFields'
          - type: 'null'
        grammar:
          anyOf:
          - type: string
          - type: 'null'
          title: Grammar
          description: In GBNF, as in llama.cpp.
        json_schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Json Schema
          description: As in llama.cpp.
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
          description: By default, the first model served.
        priority:
          anyOf:
          - type: integer
          - type: 'null'
          title: Priority
          description: Lower goes first; 0 by default.
        deadline_seconds:
          anyOf:
          - type: number
            exclusiveMinimum: 0.0
          - type: 'null'
          title: Deadline Seconds
          description: Shortens the server's own.
        n_predict:
          anyOf:
          - type: integer
            minimum: -2.0
          - type: 'null'
          title: N Predict
          description: Replaces `max_tokens`; -1 is no limit.
        repeat_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Repeat Penalty
          description: Means `repetition_penalty`.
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
        repeat_last_n:
          anyOf:
          - type: integer
          - type: 'null'
          title: Repeat Last N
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
        input:
          items:
            oneOf:
            - $ref: '#/components/schemas/MessageItem'
            - $ref: '#/components/schemas/CallItem'
            - $ref: '#/components/schemas/ResultItem'
            - $ref: '#/components/schemas/ReasoningItem'
          type: array
          maxItems: 9999
          minItems: 1
          title: Input
          description: A string stands for one message from the user.
        instructions:
          anyOf:
          - type: string
          - type: 'null'
          title: Instructions
        max_output_tokens:
          anyOf:
          - type: integer
            minimum: 0.0
          - type: 'null'
          title: Max Output Tokens
        stream:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Stream
        text:
          anyOf:
          - $ref: '#/components/schemas/TextOptions'
          - type: 'null'
        tools:
          anyOf:
          - items:
              $ref: '#/components/schemas/FlatTool'
            type: array
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - type: string
            enum:
            - none
            - auto
            - required
          - $ref: '#/components/schemas/FlatTool'
          - $ref: '#/components/schemas/AllowedFlatTools'
          - type: 'null'
          title: Tool Choice
        parallel_tool_calls:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Parallel Tool Calls
        reasoning:
          anyOf:
          - $ref: '#/components/schemas/ReasoningOptions'
          - type: 'null'
        chat_template_kwargs:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Chat Template Kwargs
        include:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Include
        metadata:
          anyOf:
          - additionalProperties:
              type: string
            type: object
            maxProperties: 64
          - type: 'null'
          title: Metadata
      type: object
      required:
      - input
      title: ResponsesBody
    ResultItem:
      properties:
        type:
          type: string
          const: function_call_output
          title: Type
        call_id:
          type: string
          title: Call Id
        output:
          anyOf:
          - type: string
          - items:
              $ref: '#/components/schemas/ContentPart'
            type: array
          title: Output
      type: object
      required:
      - type
      - call_id
      - output
      title: ResultItem
    Stats:
      properties:
        models:
          items:
            $ref: '#/components/schemas/LiveModel'
          type: array
          title: Models
      type: object
      required:
      - models
      title: Stats
    StreamOptions:
      properties:
        include_usage:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Include Usage
      type: object
      title: StreamOptions
    StructuredFields:
      properties:
        json:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Json
        json_object:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Json Object
        regex:
          anyOf:
          - type: string
          - type: 'null'
          title: Regex
        choice:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Choice
        grammar:
          anyOf:
          - type: string
          - type: 'null'
          title: Grammar
      type: object
      title: StructuredFields
    Success:
      properties:
        success:
          type: boolean
          const: true
          title: Success
      type: object
      required:
      - success
      title: Success
    TextFormat:
      properties:
        schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Schema
        type:
          type: string
          enum:
          - text
          - json_object
          - json_schema
          title: Type
        name:
          anyOf:
          - type: string
          - type: 'null'
          title: Name
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
          description: A schema is enforced either way.
      type: object
      required:
      - type
      title: TextFormat
    TextOptions:
      properties:
        format:
          anyOf:
          - $ref: '#/components/schemas/TextFormat'
          - type: 'null'
      type: object
      title: TextOptions
    TimedSegment:
      properties:
        id:
          type: integer
          title: Id
        seek:
          type: integer
          title: Seek
        start:
          type: number
          title: Start
        end:
          type: number
          title: End
        text:
          type: string
          title: Text
        tokens:
          items:
            type: integer
          type: array
          title: Tokens
        temperature:
          type: number
          title: Temperature
        avg_logprob:
          type: number
          title: Avg Logprob
        compression_ratio:
          type: number
          title: Compression Ratio
        no_speech_prob:
          type: number
          title: No Speech Prob
        language:
          type: string
          title: Language
      type: object
      required:
      - id
      - seek
      - start
      - end
      - text
      - tokens
      - temperature
      - avg_logprob
      - compression_ratio
      - no_speech_prob
      title: TimedSegment
    TimedWord:
      properties:
        word:
          type: string
          title: Word
        start:
          type: number
          title: Start
        end:
          type: number
          title: End
      type: object
      required:
      - word
      - start
      - end
      title: TimedWord
    TokenLabel:
      properties:
        token:
          type: string
          title: Token
        start:
          type: integer
          title: Start
        end:
          type: integer
          title: End
        label:
          type: string
          title: Label
        score:
          type: number
          title: Score
      type: object
      required:
      - token
      - start
      - end
      - label
      - score
      title: TokenLabel
      description: '`start` and `end` count characters of the input.'
    TokenizeBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
        tools:
          anyOf:
          - items:
              $ref: '#/components/schemas/FunctionTool'
            type: array
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - type: string
            enum:
            - none
            - auto
            - required
          - $ref: '#/components/schemas/FunctionTool'
          - $ref: '#/components/schemas/AllowedTools'
          - type: 'null'
          title: Tool Choice
        parallel_tool_calls:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Parallel Tool Calls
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
        chat_template_kwargs:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Chat Template Kwargs
        reasoning_effort:
          anyOf:
          - type: string
            maxLength: 32
          - type: 'null'
          title: Reasoning Effort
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
    TranscriptionReply:
      properties:
        text:
          type: string
          title: Text
        usage:
          $ref: '#/components/schemas/DurationUsage'
        task:
          type: string
          enum:
          - transcribe
          - translate
          title: Task
        language:
          type: string
          title: Language
        duration:
          type: number
          title: Duration
        segments:
          items:
            $ref: '#/components/schemas/TimedSegment'
          type: array
          title: Segments
        words:
          items:
            $ref: '#/components/schemas/TimedWord'
          type: array
          title: Words
      type: object
      required:
      - text
      - usage
      title: TranscriptionReply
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
        completion_tokens_details:
          $ref: '#/components/schemas/CompletionTokensDetails'
      type: object
      required:
      - prompt_tokens
      - completion_tokens
      - total_tokens
      - prompt_tokens_details
      title: Usage
