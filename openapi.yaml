openapi: 3.1.0
info:
  title: npuserve
  summary: The APIs of OpenAI, Anthropic, Ollama and TEI, served from an emulated
    NPU.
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
                anyOf:
                - $ref: '#/components/schemas/RerankReply'
                - items:
                    $ref: '#/components/schemas/RankedText'
                  type: array
                title: Response Rerank V1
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
                anyOf:
                - $ref: '#/components/schemas/RerankReply'
                - items:
                    $ref: '#/components/schemas/RankedText'
                  type: array
                title: Response Rerank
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
                anyOf:
                - $ref: '#/components/schemas/RerankReply'
                - items:
                    $ref: '#/components/schemas/RankedText'
                  type: array
                title: Response Rerank V2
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
  /detect:
    post:
      summary: Detect
      description: The objects in each image, with their boxes in its own pixels.
      operationId: detect
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/DetectBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/DetectReply'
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
  /depth:
    post:
      summary: Estimate Depth
      description: A map of each image's depth, of the image's own size.
      operationId: estimate_depth
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/DepthBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/DepthReply'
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
  /v1/images/generations:
    post:
      summary: Create Image
      description: Images from a text.
      operationId: create_image
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ImageBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ImagesReply'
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
  /v1/images/edits:
    post:
      summary: Create Image Edit
      description: Images from another and a text. With a mask, or transparent parts,
        only those are painted.
      operationId: create_image_edit
      requestBody:
        content:
          multipart/form-data:
            schema:
              $ref: '#/components/schemas/ImageEditForm'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ImagesReply'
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
  /infill:
    post:
      summary: Infill
      description: Write what lies between two texts.
      operationId: infill
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/InfillBody'
        required: true
      responses:
        '200':
          description: The answer or, with `stream`, server-sent events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/InfillReply'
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
  /v1/messages:
    post:
      summary: Create Message
      description: Answer a conversation, or continue its last message if that is
        the assistant's.
      operationId: create_message
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/MessagesBody'
        required: true
      responses:
        '200':
          description: The answer or, with `stream`, server-sent events.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/MessageReply'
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
                $ref: '#/components/schemas/AnthropicError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AnthropicError'
  /v1/messages/count_tokens:
    post:
      summary: Count Message Tokens
      description: The tokens in a conversation's prompt.
      operationId: count_message_tokens
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CountTokensBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TokenCount'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AnthropicError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AnthropicError'
  /api/chat:
    post:
      summary: Ollama Chat
      description: Answer a conversation. With no messages, load or unload the model.
      operationId: ollama_chat
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/OllamaChatBody'
        required: true
      responses:
        '200':
          description: Lines of JSON or, without `stream`, one.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaReply'
            application/x-ndjson: {}
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/generate:
    post:
      summary: Ollama Generate
      description: Answer a prompt. With none, load or unload the model.
      operationId: ollama_generate
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/OllamaGenerateBody'
        required: true
      responses:
        '200':
          description: Lines of JSON or, without `stream`, one.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaReply'
            application/x-ndjson: {}
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/embed:
    post:
      summary: Ollama Embed
      description: A unit vector for each input. With none, it only loads the model.
      operationId: ollama_embed
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/OllamaEmbedBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaEmbedReply'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/embeddings:
    post:
      summary: Ollama Embeddings
      description: One text's vector, as the model gives it. A long text is cut.
      operationId: ollama_embeddings
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/OllamaEmbeddingsBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaEmbeddingsReply'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/tags:
    get:
      summary: Ollama Tags
      description: The models and adapters that can chat or embed, loaded or not.
      operationId: ollama_tags
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TagList'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/ps:
    get:
      summary: Ollama Ps
      description: The models that are loaded.
      operationId: ollama_ps
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/RunningList'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/show:
    post:
      summary: Ollama Show
      description: A model's context and capabilities. `thinking` and `insert` are
        known once it is loaded.
      operationId: ollama_show
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ShowBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Shown'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /api/version:
    get:
      summary: Ollama Version
      description: The version of Ollama's API that is followed, and the server's
        own.
      operationId: ollama_version
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                additionalProperties:
                  type: string
                type: object
                title: Response Ollama Version
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OllamaError'
  /embed:
    post:
      summary: Tei Embed
      description: A vector for each input.
      operationId: tei_embed
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/TeiEmbedBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                items:
                  items:
                    type: number
                  type: array
                type: array
                title: Response Tei Embed
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TeiError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TeiError'
  /info:
    get:
      summary: Tei Info
      description: The model that /embed uses or, if there is none, the first reranker
        or classifier.
      operationId: tei_info
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TeiInfo'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TeiError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/TeiError'
  /v2/embed:
    post:
      summary: Cohere Embed
      description: A vector for each text or image, in each of the encodings asked
        for.
      operationId: cohere_embed
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CohereEmbedBody'
        required: true
      responses:
        '200':
          description: Successful Response
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/CohereEmbedReply'
        4XX:
          description: The request was refused.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/CohereError'
        5XX:
          description: The server failed.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/CohereError'
  /v1/realtime:
    get:
      summary: Open Realtime Session
      description: A WebSocket for live transcription, which speaks the events of
        OpenAI's Realtime API.
      operationId: open_realtime_session
      responses:
        '426':
          description: It was not a WebSocket.
          content:
            application/json:
              schema: {}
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
            oneOf:
            - $ref: '#/components/schemas/FunctionTool'
            - $ref: '#/components/schemas/CustomTool'
            - $ref: '#/components/schemas/HostedTool'
          type: array
          maxItems: 256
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
            oneOf:
            - $ref: '#/components/schemas/FlatFunction'
            - $ref: '#/components/schemas/FlatCustom'
            - $ref: '#/components/schemas/Namespace'
            - $ref: '#/components/schemas/FlatHosted'
          type: array
          maxItems: 256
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
    AnthropicError:
      properties:
        type:
          type: string
          const: error
          title: Type
        error:
          $ref: '#/components/schemas/AnthropicErrorDetail'
      type: object
      required:
      - type
      - error
      title: AnthropicError
    AnthropicErrorDetail:
      properties:
        type:
          type: string
          title: Type
        message:
          type: string
          title: Message
      type: object
      required:
      - type
      - message
      title: AnthropicErrorDetail
    AnthropicTool:
      properties:
        type:
          anyOf:
          - type: string
            pattern: ^[A-Za-z0-9_.-]{1,64}$
          - type: 'null'
          title: Type
        name:
          anyOf:
          - type: string
          - type: 'null'
          title: Name
        description:
          anyOf:
          - type: string
          - type: 'null'
          title: Description
        input_schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Input Schema
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
      type: object
      title: AnthropicTool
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
        reasoning:
          type: string
          title: Reasoning
        tool_calls:
          items:
            anyOf:
            - $ref: '#/components/schemas/Call'
            - $ref: '#/components/schemas/CustomCall'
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
        beam_size:
          type: integer
          title: Beam Size
          description: More than one is a beam search.
          default: 1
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
        namespace:
          anyOf:
          - type: string
          - type: 'null'
          title: Namespace
      type: object
      required:
      - name
      - type
      - call_id
      title: CallItem
    CalledCustom:
      properties:
        name:
          type: string
          title: Name
        input:
          type: string
          title: Input
      type: object
      required:
      - name
      - input
      title: CalledCustom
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
              oneOf:
              - $ref: '#/components/schemas/FunctionTool'
              - $ref: '#/components/schemas/CustomTool'
              - $ref: '#/components/schemas/HostedTool'
            type: array
            maxItems: 256
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - type: string
            enum:
            - none
            - auto
            - required
          - $ref: '#/components/schemas/AllowedTools'
          - oneOf:
            - $ref: '#/components/schemas/FunctionTool'
            - $ref: '#/components/schemas/CustomTool'
            - $ref: '#/components/schemas/HostedTool'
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
        no_repeat_ngram_size:
          anyOf:
          - type: integer
          - type: 'null'
          title: No Repeat Ngram Size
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
        truncate_prompt_tokens:
          anyOf:
          - type: integer
            minimum: -1.0
          - type: 'null'
          title: Truncate Prompt Tokens
          description: Cut each input to so many tokens; -1 is the model's context.
        truncation_side:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Side
          description: The end that is cut.
        truncation_direction:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Direction
          description: TEI's name for that.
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
    CohereEmbedBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        texts:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Texts
        images:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Images
          description: 'As data: URLs, for a model such as CLIP.'
        input_type:
          anyOf:
          - type: string
            enum:
            - search_document
            - search_query
            - classification
            - clustering
            - image
          - type: 'null'
          title: Input Type
          description: Picks the model's prompt for that use, if it has one.
        embedding_types:
          anyOf:
          - items:
              type: string
              enum:
              - float
              - base64
              - binary
              - ubinary
            type: array
            maxItems: 4
          - type: 'null'
          title: Embedding Types
        output_dimension:
          anyOf:
          - type: integer
          - type: 'null'
          title: Output Dimension
        max_tokens:
          anyOf:
          - type: integer
            minimum: 1.0
          - type: 'null'
          title: Max Tokens
          description: Longer texts are cut.
        truncate:
          anyOf:
          - type: string
            enum:
            - NONE
            - START
            - END
          - type: 'null'
          title: Truncate
          description: END by default.
      type: object
      title: CohereEmbedBody
    CohereEmbedReply:
      properties:
        id:
          type: string
          title: Id
        response_type:
          type: string
          const: embeddings_by_type
          title: Response Type
        embeddings:
          additionalProperties:
            items:
              anyOf:
              - items:
                  type: number
                type: array
              - type: string
            type: array
          type: object
          title: Embeddings
        texts:
          items:
            type: string
          type: array
          title: Texts
        meta:
          additionalProperties: true
          type: object
          title: Meta
      type: object
      required:
      - id
      - response_type
      - embeddings
      - texts
      - meta
      title: CohereEmbedReply
    CohereError:
      properties:
        message:
          type: string
          title: Message
      type: object
      required:
      - message
      title: CohereError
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
        no_repeat_ngram_size:
          anyOf:
          - type: integer
          - type: 'null'
          title: No Repeat Ngram Size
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
          description: 1, `n` or, with `use_beam_search`, the beams.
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
          - type: 'null'
          title: Prompt
        prompt_embeds:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          - type: 'null'
          title: Prompt Embeds
          description: 'In place of `prompt`: a safetensors file in base64, or several.'
        suffix:
          anyOf:
          - type: string
          - type: 'null'
          title: Suffix
          description: The text that follows the answer.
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
        use_beam_search:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Use Beam Search
          description: The choices are the best `n` beams.
        num_beams:
          anyOf:
          - type: integer
          - type: 'null'
          title: Num Beams
          description: More than one implies `use_beam_search`.
        length_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Length Penalty
        early_stopping:
          anyOf:
          - type: boolean
          - type: string
            const: never
          - type: 'null'
          title: Early Stopping
      type: object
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
    CountTokensBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        messages:
          items:
            $ref: '#/components/schemas/Turn'
          type: array
          maxItems: 10000
          minItems: 1
          title: Messages
        system:
          anyOf:
          - items:
              $ref: '#/components/schemas/TextBlock'
            type: array
          - type: string
          - type: 'null'
          title: System
        tools:
          anyOf:
          - items:
              $ref: '#/components/schemas/AnthropicTool'
            type: array
            maxItems: 256
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - $ref: '#/components/schemas/ToolChoice'
          - type: 'null'
        thinking:
          anyOf:
          - $ref: '#/components/schemas/Thinking'
          - type: 'null'
        output_config:
          anyOf:
          - $ref: '#/components/schemas/OutputConfig'
          - type: 'null'
        output_format:
          anyOf:
          - $ref: '#/components/schemas/OutputFormat'
          - type: 'null'
          description: The older `output_config.format`.
      type: object
      required:
      - messages
      title: CountTokensBody
    Custom:
      properties:
        name:
          type: string
          title: Name
        description:
          anyOf:
          - type: string
          - type: 'null'
          title: Description
        format:
          anyOf:
          - $ref: '#/components/schemas/CustomFormat'
          - type: 'null'
      type: object
      required:
      - name
      title: Custom
      description: A tool that takes free text. To the model it is a function of one
        string.
    CustomCall:
      properties:
        id:
          type: string
          title: Id
        type:
          type: string
          const: custom
          title: Type
        custom:
          $ref: '#/components/schemas/CustomInput'
      type: object
      required:
      - id
      - type
      - custom
      title: CustomCall
    CustomCallItem:
      properties:
        name:
          type: string
          title: Name
        input:
          type: string
          title: Input
        type:
          type: string
          const: custom_tool_call
          title: Type
        call_id:
          type: string
          title: Call Id
        namespace:
          anyOf:
          - type: string
          - type: 'null'
          title: Namespace
      type: object
      required:
      - name
      - input
      - type
      - call_id
      title: CustomCallItem
    CustomFormat:
      properties:
        syntax:
          anyOf:
          - type: string
            enum:
            - lark
            - regex
          - type: 'null'
          title: Syntax
        definition:
          anyOf:
          - type: string
          - type: 'null'
          title: Definition
        type:
          anyOf:
          - type: string
            enum:
            - text
            - grammar
          - type: 'null'
          title: Type
        grammar:
          anyOf:
          - $ref: '#/components/schemas/CustomGrammar'
          - type: 'null'
      type: object
      title: CustomFormat
      description: Chat nests the grammar, and the Responses API does not.
    CustomGrammar:
      properties:
        syntax:
          anyOf:
          - type: string
            enum:
            - lark
            - regex
          - type: 'null'
          title: Syntax
        definition:
          anyOf:
          - type: string
          - type: 'null'
          title: Definition
      type: object
      title: CustomGrammar
    CustomInput:
      properties:
        name:
          type: string
          title: Name
        input:
          type: string
          title: Input
      type: object
      required:
      - name
      - input
      title: CustomInput
    CustomTool:
      properties:
        type:
          type: string
          const: custom
          title: Type
          default: custom
        custom:
          $ref: '#/components/schemas/Custom'
      type: object
      required:
      - custom
      title: CustomTool
    DepthBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        input:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          title: Input
        response_format:
          anyOf:
          - type: string
            enum:
            - array
            - png
          - type: 'null'
          title: Response Format
          description: array by default.
      type: object
      required:
      - input
      title: DepthBody
    DepthMap:
      properties:
        index:
          type: integer
          title: Index
        width:
          type: integer
          title: Width
        height:
          type: integer
          title: Height
        min:
          type: number
          title: Min
        max:
          type: number
          title: Max
        depth:
          items:
            items:
              type: number
            type: array
          type: array
          title: Depth
        b64_png:
          type: string
          title: B64 Png
      type: object
      required:
      - index
      - width
      - height
      - min
      - max
      title: DepthMap
    DepthReply:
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
            $ref: '#/components/schemas/DepthMap'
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
      title: DepthReply
    Details:
      properties:
        parent_model:
          type: string
          title: Parent Model
        format:
          type: string
          title: Format
        family:
          type: string
          title: Family
        families:
          items:
            type: string
          type: array
          title: Families
        parameter_size:
          type: string
          title: Parameter Size
        quantization_level:
          type: string
          title: Quantization Level
      type: object
      required:
      - parent_model
      - format
      - family
      - families
      - parameter_size
      - quantization_level
      title: Details
    DetectBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        input:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          title: Input
        labels:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Labels
          description: What to look for; by default, all classes.
        threshold:
          anyOf:
          - type: number
          - type: 'null'
          title: Threshold
          description: By default 0.5, or 0.25 in Grounding DINO.
      type: object
      required:
      - input
      title: DetectBody
    DetectReply:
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
            $ref: '#/components/schemas/Detected'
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
      title: DetectReply
    Detected:
      properties:
        index:
          type: integer
          title: Index
        detections:
          items:
            $ref: '#/components/schemas/Detection'
          type: array
          title: Detections
      type: object
      required:
      - index
      - detections
      title: Detected
    Detection:
      properties:
        label:
          type: string
          title: Label
        score:
          type: number
          title: Score
        box:
          prefixItems:
          - type: number
          - type: number
          - type: number
          - type: number
          type: array
          maxItems: 4
          minItems: 4
          title: Box
      type: object
      required:
      - label
      - score
      - box
      title: Detection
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
    DocumentBlock:
      properties:
        type:
          type: string
          const: document
          title: Type
        source:
          $ref: '#/components/schemas/Source'
        title:
          anyOf:
          - type: string
          - type: 'null'
          title: Title
        context:
          anyOf:
          - type: string
          - type: 'null'
          title: Context
      type: object
      required:
      - type
      - source
      title: DocumentBlock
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
        truncate_prompt_tokens:
          anyOf:
          - type: integer
            minimum: -1.0
          - type: 'null'
          title: Truncate Prompt Tokens
          description: Cut each input to so many tokens; -1 is the model's context.
        truncation_side:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Side
          description: The end that is cut.
        truncation_direction:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Direction
          description: TEI's name for that.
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
        normalize:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Normalize
          description: By default, as the model says.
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
    ExtraFile:
      properties:
        filename:
          anyOf:
          - type: string
          - type: 'null'
          title: Filename
        text:
          type: string
          title: Text
      type: object
      required:
      - text
      title: ExtraFile
    FlatCustom:
      properties:
        name:
          type: string
          title: Name
        description:
          anyOf:
          - type: string
          - type: 'null'
          title: Description
        format:
          anyOf:
          - $ref: '#/components/schemas/CustomFormat'
          - type: 'null'
        type:
          type: string
          const: custom
          title: Type
        namespace:
          anyOf:
          - type: string
          - type: 'null'
          title: Namespace
      type: object
      required:
      - name
      - type
      title: FlatCustom
    FlatFunction:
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
        namespace:
          anyOf:
          - type: string
          - type: 'null'
          title: Namespace
      type: object
      required:
      - name
      - type
      title: FlatFunction
    FlatHosted:
      properties:
        type:
          type: string
          pattern: ^[A-Za-z0-9_.-]{1,64}$
          title: Type
      additionalProperties: true
      type: object
      required:
      - type
      title: FlatHosted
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
    HostedTool:
      properties:
        type:
          type: string
          pattern: ^[A-Za-z0-9_.-]{1,64}$
          title: Type
      type: object
      required:
      - type
      title: HostedTool
      description: One that a vendor runs, such as web_search. The model is not told
        of it.
    ImageBlock:
      properties:
        type:
          type: string
          const: image
          title: Type
        source:
          $ref: '#/components/schemas/Source'
      type: object
      required:
      - type
      - source
      title: ImageBlock
    ImageBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        prompt:
          type: string
          title: Prompt
        negative_prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Negative Prompt
        n:
          anyOf:
          - type: integer
          - type: 'null'
          title: N
        size:
          anyOf:
          - type: string
          - type: 'null'
          title: Size
          description: auto, or the model's own, such as 1024x1024.
        seed:
          anyOf:
          - type: integer
          - type: 'null'
          title: Seed
        num_inference_steps:
          anyOf:
          - type: integer
          - type: 'null'
          title: Num Inference Steps
          description: 20 by default.
        guidance_scale:
          anyOf:
          - type: number
          - type: 'null'
          title: Guidance Scale
          description: 5 by default.
        response_format:
          anyOf:
          - type: string
            const: b64_json
          - type: 'null'
          title: Response Format
        output_format:
          anyOf:
          - type: string
            enum:
            - png
            - jpeg
            - webp
          - type: 'null'
          title: Output Format
      type: object
      required:
      - prompt
      title: ImageBody
    ImageEditForm:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        prompt:
          type: string
          title: Prompt
        negative_prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Negative Prompt
        n:
          anyOf:
          - type: integer
          - type: 'null'
          title: N
        size:
          anyOf:
          - type: string
          - type: 'null'
          title: Size
          description: auto, or the model's own, such as 1024x1024.
        seed:
          anyOf:
          - type: integer
          - type: 'null'
          title: Seed
        num_inference_steps:
          anyOf:
          - type: integer
          - type: 'null'
          title: Num Inference Steps
          description: 20 by default.
        guidance_scale:
          anyOf:
          - type: number
          - type: 'null'
          title: Guidance Scale
          description: 5 by default.
        response_format:
          anyOf:
          - type: string
            const: b64_json
          - type: 'null'
          title: Response Format
        output_format:
          anyOf:
          - type: string
            enum:
            - png
            - jpeg
            - webp
          - type: 'null'
          title: Output Format
        image:
          type: string
          format: binary
          contentMediaType: application/octet-stream
          title: Image
        mask:
          anyOf:
          - type: string
            format: binary
            contentMediaType: application/octet-stream
          - type: 'null'
          title: Mask
          description: Transparent, or else white, where to paint.
        strength:
          anyOf:
          - type: number
          - type: 'null'
          title: Strength
          description: 0.3 by default, or 1 with a mask.
      type: object
      required:
      - prompt
      - image
      title: ImageEditForm
    ImageEntry:
      properties:
        b64_json:
          type: string
          title: B64 Json
      type: object
      required:
      - b64_json
      title: ImageEntry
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
    ImagesReply:
      properties:
        created:
          type: integer
          title: Created
        data:
          items:
            $ref: '#/components/schemas/ImageEntry'
          type: array
          title: Data
        output_format:
          type: string
          title: Output Format
        size:
          type: string
          title: Size
      type: object
      required:
      - created
      - data
      - output_format
      - size
      title: ImagesReply
    InfillBody:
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
        no_repeat_ngram_size:
          anyOf:
          - type: integer
          - type: 'null'
          title: No Repeat Ngram Size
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
        input_prefix:
          type: string
          title: Input Prefix
        input_suffix:
          type: string
          title: Input Suffix
        input_extra:
          anyOf:
          - items:
              $ref: '#/components/schemas/ExtraFile'
            type: array
          - type: 'null'
          title: Input Extra
        prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Prompt
          description: 'The end of the prefix: the cursor''s line.'
        n_indent:
          anyOf:
          - type: integer
          - type: 'null'
          title: N Indent
          description: Stop at a line that is indented by less.
        t_max_predict_ms:
          anyOf:
          - type: integer
          - type: 'null'
          title: T Max Predict Ms
          description: After this long, stop at a new line.
        samplers:
          anyOf:
          - items:
              type: string
            type: array
            maxItems: 32
          - type: 'null'
          title: Samplers
          description: Editors send it. It is not followed, and `x-unenforced` says
            so.
      type: object
      required:
      - input_prefix
      - input_suffix
      title: InfillBody
    InfillReply:
      properties:
        content:
          type: string
          title: Content
        stop:
          type: boolean
          const: true
          title: Stop
        model:
          type: string
          title: Model
        stop_type:
          type: string
          enum:
          - eos
          - limit
          - word
          title: Stop Type
        stopping_word:
          type: string
          title: Stopping Word
        truncated:
          type: boolean
          const: false
          title: Truncated
        tokens_evaluated:
          type: integer
          title: Tokens Evaluated
        tokens_cached:
          type: integer
          title: Tokens Cached
        tokens_predicted:
          type: integer
          title: Tokens Predicted
        timings:
          additionalProperties:
            type: number
          type: object
          title: Timings
      type: object
      required:
      - content
      - stop
      - model
      - stop_type
      - stopping_word
      - truncated
      - tokens_evaluated
      - tokens_cached
      - tokens_predicted
      - timings
      title: InfillReply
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
    MessageReply:
      properties:
        stop_reason:
          anyOf:
          - type: string
            enum:
            - end_turn
            - tool_use
            - stop_sequence
            - max_tokens
            - model_context_window_exceeded
          - type: 'null'
          title: Stop Reason
        stop_sequence:
          anyOf:
          - type: string
          - type: 'null'
          title: Stop Sequence
        id:
          type: string
          title: Id
        type:
          type: string
          const: message
          title: Type
        role:
          type: string
          const: assistant
          title: Role
        model:
          type: string
          title: Model
        content:
          items:
            additionalProperties: true
            type: object
          type: array
          title: Content
        usage:
          $ref: '#/components/schemas/MessageUsage'
      type: object
      required:
      - stop_reason
      - stop_sequence
      - id
      - type
      - role
      - model
      - content
      - usage
      title: MessageReply
    MessageUsage:
      properties:
        input_tokens:
          type: integer
          title: Input Tokens
        cache_read_input_tokens:
          type: integer
          title: Cache Read Input Tokens
        cache_creation_input_tokens:
          type: integer
          title: Cache Creation Input Tokens
        output_tokens:
          type: integer
          title: Output Tokens
      type: object
      required:
      - input_tokens
      - cache_read_input_tokens
      - cache_creation_input_tokens
      - output_tokens
      title: MessageUsage
    MessagesBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        messages:
          items:
            $ref: '#/components/schemas/Turn'
          type: array
          maxItems: 10000
          minItems: 1
          title: Messages
        system:
          anyOf:
          - items:
              $ref: '#/components/schemas/TextBlock'
            type: array
          - type: string
          - type: 'null'
          title: System
        tools:
          anyOf:
          - items:
              $ref: '#/components/schemas/AnthropicTool'
            type: array
            maxItems: 256
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - $ref: '#/components/schemas/ToolChoice'
          - type: 'null'
        thinking:
          anyOf:
          - $ref: '#/components/schemas/Thinking'
          - type: 'null'
        output_config:
          anyOf:
          - $ref: '#/components/schemas/OutputConfig'
          - type: 'null'
        output_format:
          anyOf:
          - $ref: '#/components/schemas/OutputFormat'
          - type: 'null'
          description: The older `output_config.format`.
        max_tokens:
          type: integer
          minimum: 0.0
          title: Max Tokens
          description: It is cut to what fits the context.
        stop_sequences:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Stop Sequences
        stream:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Stream
        temperature:
          anyOf:
          - type: number
          - type: 'null'
          title: Temperature
        top_k:
          anyOf:
          - type: integer
          - type: 'null'
          title: Top K
        top_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Top P
        seed:
          anyOf:
          - type: integer
          - type: 'null'
          title: Seed
        cache_salt:
          anyOf:
          - type: string
            maxLength: 256
          - type: 'null'
          title: Cache Salt
      type: object
      required:
      - messages
      - max_tokens
      title: MessagesBody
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
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
          description: Refuse a keyword that cannot be enforced.
      type: object
      title: NamedSchema
    Namespace:
      properties:
        type:
          type: string
          const: namespace
          title: Type
        name:
          type: string
          title: Name
        description:
          anyOf:
          - type: string
          - type: 'null'
          title: Description
        tools:
          items:
            oneOf:
            - $ref: '#/components/schemas/FlatFunction'
            - $ref: '#/components/schemas/FlatCustom'
            discriminator:
              propertyName: type
              mapping:
                custom: '#/components/schemas/FlatCustom'
                function: '#/components/schemas/FlatFunction'
          type: array
          maxItems: 256
          title: Tools
      type: object
      required:
      - type
      - name
      - tools
      title: Namespace
    OllamaCall:
      properties:
        id:
          anyOf:
          - type: string
          - type: 'null'
          title: Id
        function:
          $ref: '#/components/schemas/CalledFunction'
      type: object
      required:
      - function
      title: OllamaCall
    OllamaChatBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        keep_alive:
          anyOf:
          - type: number
          - type: string
          - type: 'null'
          title: Keep Alive
          description: How long the model then stays loaded; below 0, for good.
        stream:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Stream
          description: True by default.
        options:
          anyOf:
          - $ref: '#/components/schemas/Options'
          - type: 'null'
        format:
          anyOf:
          - type: string
            enum:
            - ''
            - json
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Format
        think:
          anyOf:
          - type: boolean
          - type: string
            maxLength: 32
          - type: 'null'
          title: Think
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
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: Drop the oldest turns that do not fit.
        messages:
          anyOf:
          - items:
              $ref: '#/components/schemas/OllamaMessage'
            type: array
            maxItems: 10000
          - type: 'null'
          title: Messages
        tools:
          anyOf:
          - items:
              oneOf:
              - $ref: '#/components/schemas/FunctionTool'
              - $ref: '#/components/schemas/CustomTool'
              - $ref: '#/components/schemas/HostedTool'
            type: array
            maxItems: 256
          - type: 'null'
          title: Tools
      type: object
      title: OllamaChatBody
    OllamaEmbedBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        keep_alive:
          anyOf:
          - type: number
          - type: string
          - type: 'null'
          title: Keep Alive
          description: How long the model then stays loaded; below 0, for good.
        input:
          anyOf:
          - type: string
          - items:
              type: string
            type: array
          - type: 'null'
          title: Input
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: True by default.
        dimensions:
          anyOf:
          - type: integer
          - type: 'null'
          title: Dimensions
      type: object
      title: OllamaEmbedBody
    OllamaEmbedReply:
      properties:
        model:
          type: string
          title: Model
        embeddings:
          items:
            items:
              type: number
            type: array
          type: array
          title: Embeddings
        total_duration:
          type: integer
          title: Total Duration
        load_duration:
          type: integer
          title: Load Duration
        prompt_eval_count:
          type: integer
          title: Prompt Eval Count
      type: object
      required:
      - model
      - embeddings
      title: OllamaEmbedReply
    OllamaEmbeddingsBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        keep_alive:
          anyOf:
          - type: number
          - type: string
          - type: 'null'
          title: Keep Alive
          description: How long the model then stays loaded; below 0, for good.
        prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Prompt
      type: object
      title: OllamaEmbeddingsBody
    OllamaEmbeddingsReply:
      properties:
        embedding:
          items:
            type: number
          type: array
          title: Embedding
      type: object
      required:
      - embedding
      title: OllamaEmbeddingsReply
    OllamaError:
      properties:
        error:
          type: string
          title: Error
      type: object
      required:
      - error
      title: OllamaError
    OllamaGenerateBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        keep_alive:
          anyOf:
          - type: number
          - type: string
          - type: 'null'
          title: Keep Alive
          description: How long the model then stays loaded; below 0, for good.
        stream:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Stream
          description: True by default.
        options:
          anyOf:
          - $ref: '#/components/schemas/Options'
          - type: 'null'
        format:
          anyOf:
          - type: string
            enum:
            - ''
            - json
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Format
        think:
          anyOf:
          - type: boolean
          - type: string
            maxLength: 32
          - type: 'null'
          title: Think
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
        truncate:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Truncate
          description: Drop the oldest turns that do not fit.
        prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Prompt
        suffix:
          anyOf:
          - type: string
          - type: 'null'
          title: Suffix
        system:
          anyOf:
          - type: string
          - type: 'null'
          title: System
        images:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Images
          description: In base64.
        raw:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Raw
          description: Use no chat template.
      type: object
      title: OllamaGenerateBody
    OllamaMessage:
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
          - type: 'null'
          title: Content
        thinking:
          anyOf:
          - type: string
          - type: 'null'
          title: Thinking
        images:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Images
          description: In base64.
        tool_calls:
          anyOf:
          - items:
              $ref: '#/components/schemas/OllamaCall'
            type: array
            maxItems: 1024
          - type: 'null'
          title: Tool Calls
        tool_name:
          anyOf:
          - type: string
          - type: 'null'
          title: Tool Name
        tool_call_id:
          anyOf:
          - type: string
          - type: 'null'
          title: Tool Call Id
      type: object
      required:
      - role
      title: OllamaMessage
    OllamaReply:
      properties:
        model:
          type: string
          title: Model
        created_at:
          type: string
          title: Created At
        message:
          additionalProperties: true
          type: object
          title: Message
        response:
          type: string
          title: Response
        thinking:
          type: string
          title: Thinking
        logprobs:
          items:
            $ref: '#/components/schemas/ChatTokenLogprob'
          type: array
          title: Logprobs
        done:
          type: boolean
          title: Done
        done_reason:
          type: string
          enum:
          - stop
          - length
          - load
          - unload
          title: Done Reason
        total_duration:
          type: integer
          title: Total Duration
        load_duration:
          type: integer
          title: Load Duration
        prompt_eval_count:
          type: integer
          title: Prompt Eval Count
        prompt_eval_duration:
          type: integer
          title: Prompt Eval Duration
        eval_count:
          type: integer
          title: Eval Count
        eval_duration:
          type: integer
          title: Eval Duration
      type: object
      required:
      - model
      - created_at
      - done
      title: OllamaReply
      description: Durations are in nanoseconds.
    Options:
      properties:
        num_predict:
          anyOf:
          - type: integer
          - type: 'null'
          title: Num Predict
          description: It is cut to what fits; -1 is no limit.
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
        temperature:
          anyOf:
          - type: number
          - type: 'null'
          title: Temperature
        top_k:
          anyOf:
          - type: integer
          - type: 'null'
          title: Top K
        top_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Top P
        min_p:
          anyOf:
          - type: number
          - type: 'null'
          title: Min P
        repeat_penalty:
          anyOf:
          - type: number
          - type: 'null'
          title: Repeat Penalty
        repeat_last_n:
          anyOf:
          - type: integer
          - type: 'null'
          title: Repeat Last N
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
      type: object
      title: Options
      description: Those that only say how to load a model, such as `num_ctx`, are
        the server's to set.
    OutputConfig:
      properties:
        effort:
          anyOf:
          - type: string
            maxLength: 32
          - type: 'null'
          title: Effort
        format:
          anyOf:
          - $ref: '#/components/schemas/OutputFormat'
          - type: 'null'
      type: object
      title: OutputConfig
    OutputFormat:
      properties:
        schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Schema
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
          description: Refuse a keyword that cannot be enforced.
        type:
          type: string
          const: json_schema
          title: Type
      type: object
      required:
      - type
      title: OutputFormat
    PastCall:
      properties:
        id:
          type: string
          title: Id
        type:
          anyOf:
          - type: string
            enum:
            - function
            - custom
          - type: 'null'
          title: Type
        function:
          anyOf:
          - $ref: '#/components/schemas/CalledFunction'
          - type: 'null'
        custom:
          anyOf:
          - $ref: '#/components/schemas/CalledCustom'
          - type: 'null'
      type: object
      required:
      - id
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
        truncate_prompt_tokens:
          anyOf:
          - type: integer
            minimum: -1.0
          - type: 'null'
          title: Truncate Prompt Tokens
          description: Cut each input to so many tokens; -1 is the model's context.
        truncation_side:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Side
          description: The end that is cut.
        truncation_direction:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Direction
          description: TEI's name for that.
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
        image_prompt:
          anyOf:
          - type: string
          - type: 'null'
          title: Image Prompt
          description: A text that follows each image.
        decoder_input_ids:
          anyOf:
          - items:
              items:
                type: integer
              type: array
            type: array
          - type: 'null'
          title: Decoder Input Ids
          description: For each input, what an encoder-decoder's decoder reads.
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
    RankedText:
      properties:
        index:
          type: integer
          title: Index
        score:
          type: number
          title: Score
        text:
          type: string
          title: Text
      type: object
      required:
      - index
      - score
      title: RankedText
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
        truncate_prompt_tokens:
          anyOf:
          - type: integer
            minimum: -1.0
          - type: 'null'
          title: Truncate Prompt Tokens
          description: Cut each input to so many tokens; -1 is the model's context.
        truncation_side:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Side
          description: The end that is cut.
        truncation_direction:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Direction
          description: TEI's name for that.
        query:
          type: string
          title: Query
        documents:
          anyOf:
          - items:
              anyOf:
              - type: string
              - $ref: '#/components/schemas/Document'
            type: array
          - type: 'null'
          title: Documents
        texts:
          anyOf:
          - items:
              type: string
            type: array
          - type: 'null'
          title: Texts
          description: TEI's name for `documents`, for its reply.
        return_text:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Return Text
          description: With `texts`; false by default.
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
          anyOf:
          - type: string
          - type: 'null'
          title: Previous Response Id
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
        truncation:
          type: string
          title: Truncation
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
        store:
          type: boolean
          title: Store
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
      - temperature
      - text
      - tool_choice
      - tools
      - top_p
      - truncation
      - id
      - object
      - created_at
      - model
      - status
      - store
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
        no_repeat_ngram_size:
          anyOf:
          - type: integer
          - type: 'null'
          title: No Repeat Ngram Size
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
            - $ref: '#/components/schemas/CustomCallItem'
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
              oneOf:
              - $ref: '#/components/schemas/FlatFunction'
              - $ref: '#/components/schemas/FlatCustom'
              - $ref: '#/components/schemas/Namespace'
              - $ref: '#/components/schemas/FlatHosted'
            type: array
            maxItems: 256
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - type: string
            enum:
            - none
            - auto
            - required
          - $ref: '#/components/schemas/AllowedFlatTools'
          - oneOf:
            - $ref: '#/components/schemas/FlatFunction'
            - $ref: '#/components/schemas/FlatCustom'
            - $ref: '#/components/schemas/Namespace'
            - $ref: '#/components/schemas/FlatHosted'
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
        previous_response_id:
          anyOf:
          - type: string
            maxLength: 128
          - type: 'null'
          title: Previous Response Id
        store:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Store
          description: Keep it for `previous_response_id`; by default, yes.
        truncation:
          anyOf:
          - type: string
            enum:
            - auto
            - disabled
          - type: 'null'
          title: Truncation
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
          enum:
          - function_call_output
          - custom_tool_call_output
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
    Running:
      properties:
        name:
          type: string
          title: Name
        model:
          type: string
          title: Model
        modified_at:
          type: string
          title: Modified At
        size:
          type: integer
          title: Size
        digest:
          type: string
          title: Digest
        details:
          $ref: '#/components/schemas/Details'
        expires_at:
          type: string
          title: Expires At
        size_vram:
          type: integer
          title: Size Vram
        context_length:
          anyOf:
          - type: integer
          - type: 'null'
          title: Context Length
      type: object
      required:
      - name
      - model
      - modified_at
      - size
      - digest
      - details
      - expires_at
      - size_vram
      - context_length
      title: Running
    RunningList:
      properties:
        models:
          items:
            $ref: '#/components/schemas/Running'
          type: array
          title: Models
      type: object
      required:
      - models
      title: RunningList
    ShowBody:
      properties:
        model:
          anyOf:
          - type: string
          - type: 'null'
          title: Model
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
        keep_alive:
          anyOf:
          - type: number
          - type: string
          - type: 'null'
          title: Keep Alive
          description: How long the model then stays loaded; below 0, for good.
        name:
          anyOf:
          - type: string
          - type: 'null'
          title: Name
          description: The older `model`.
      type: object
      title: ShowBody
    Shown:
      properties:
        modified_at:
          type: string
          title: Modified At
        details:
          $ref: '#/components/schemas/Details'
        model_info:
          additionalProperties: true
          type: object
          title: Model Info
        capabilities:
          items:
            type: string
          type: array
          title: Capabilities
      type: object
      required:
      - modified_at
      - details
      - model_info
      - capabilities
      title: Shown
    Source:
      properties:
        type:
          type: string
          enum:
          - base64
          - url
          - text
          title: Type
        data:
          anyOf:
          - type: string
          - type: 'null'
          title: Data
        url:
          anyOf:
          - type: string
          - type: 'null'
          title: Url
      type: object
      required:
      - type
      title: Source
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
    TagList:
      properties:
        models:
          items:
            $ref: '#/components/schemas/Tagged'
          type: array
          title: Models
      type: object
      required:
      - models
      title: TagList
    Tagged:
      properties:
        name:
          type: string
          title: Name
        model:
          type: string
          title: Model
        modified_at:
          type: string
          title: Modified At
        size:
          type: integer
          title: Size
        digest:
          type: string
          title: Digest
        details:
          $ref: '#/components/schemas/Details'
      type: object
      required:
      - name
      - model
      - modified_at
      - size
      - digest
      - details
      title: Tagged
    TeiEmbedBody:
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
        truncate_prompt_tokens:
          anyOf:
          - type: integer
            minimum: -1.0
          - type: 'null'
          title: Truncate Prompt Tokens
          description: Cut each input to so many tokens; -1 is the model's context.
        truncation_side:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Side
          description: The end that is cut.
        truncation_direction:
          anyOf:
          - type: string
            enum:
            - left
            - right
            - Left
            - Right
          - type: 'null'
          title: Truncation Direction
          description: TEI's name for that.
        inputs:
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
          title: Inputs
        normalize:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Normalize
          description: True by default.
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
      - inputs
      title: TeiEmbedBody
    TeiError:
      properties:
        error:
          type: string
          title: Error
        error_type:
          type: string
          title: Error Type
      type: object
      required:
      - error
      - error_type
      title: TeiError
    TeiInfo:
      properties:
        model_id:
          type: string
          title: Model Id
        model_type:
          additionalProperties:
            additionalProperties: true
            type: object
          type: object
          title: Model Type
        max_input_length:
          anyOf:
          - type: integer
          - type: 'null'
          title: Max Input Length
        max_client_batch_size:
          type: integer
          title: Max Client Batch Size
        max_concurrent_requests:
          type: integer
          title: Max Concurrent Requests
        version:
          type: string
          title: Version
      type: object
      required:
      - model_id
      - model_type
      - max_input_length
      - max_client_batch_size
      - max_concurrent_requests
      - version
      title: TeiInfo
    TextBlock:
      properties:
        type:
          type: string
          const: text
          title: Type
        text:
          type: string
          title: Text
      type: object
      required:
      - type
      - text
      title: TextBlock
    TextFormat:
      properties:
        schema:
          anyOf:
          - additionalProperties: true
            type: object
          - type: 'null'
          title: Schema
        strict:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Strict
          description: Refuse a keyword that cannot be enforced.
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
        verbosity:
          anyOf:
          - type: string
            enum:
            - low
            - medium
            - high
          - type: 'null'
          title: Verbosity
          description: Only a hint.
      type: object
      title: TextOptions
    Thinking:
      properties:
        type:
          type: string
          enum:
          - enabled
          - adaptive
          - between_tools
          - disabled
          title: Type
        budget_tokens:
          anyOf:
          - type: integer
          - type: 'null'
          title: Budget Tokens
          description: A hint, which picks a reasoning effort.
        display:
          anyOf:
          - type: string
            enum:
            - summarized
            - omitted
          - type: 'null'
          title: Display
      type: object
      required:
      - type
      title: Thinking
    ThinkingBlock:
      properties:
        type:
          type: string
          enum:
          - thinking
          - redacted_thinking
          title: Type
        thinking:
          anyOf:
          - type: string
          - type: 'null'
          title: Thinking
      type: object
      required:
      - type
      title: ThinkingBlock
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
    TokenCount:
      properties:
        input_tokens:
          type: integer
          title: Input Tokens
      type: object
      required:
      - input_tokens
      title: TokenCount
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
              oneOf:
              - $ref: '#/components/schemas/FunctionTool'
              - $ref: '#/components/schemas/CustomTool'
              - $ref: '#/components/schemas/HostedTool'
            type: array
            maxItems: 256
          - type: 'null'
          title: Tools
        tool_choice:
          anyOf:
          - type: string
            enum:
            - none
            - auto
            - required
          - $ref: '#/components/schemas/AllowedTools'
          - oneOf:
            - $ref: '#/components/schemas/FunctionTool'
            - $ref: '#/components/schemas/CustomTool'
            - $ref: '#/components/schemas/HostedTool'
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
    ToolChoice:
      properties:
        type:
          type: string
          enum:
          - auto
          - any
          - tool
          - none
          title: Type
        name:
          anyOf:
          - type: string
          - type: 'null'
          title: Name
        disable_parallel_tool_use:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Disable Parallel Tool Use
      type: object
      required:
      - type
      title: ToolChoice
    ToolReferenceBlock:
      properties:
        type:
          type: string
          const: tool_reference
          title: Type
        tool_name:
          type: string
          title: Tool Name
      type: object
      required:
      - type
      - tool_name
      title: ToolReferenceBlock
    ToolResultBlock:
      properties:
        type:
          type: string
          const: tool_result
          title: Type
        tool_use_id:
          type: string
          title: Tool Use Id
        content:
          anyOf:
          - items:
              oneOf:
              - $ref: '#/components/schemas/TextBlock'
              - $ref: '#/components/schemas/ImageBlock'
              - $ref: '#/components/schemas/DocumentBlock'
              - $ref: '#/components/schemas/ToolReferenceBlock'
              discriminator:
                propertyName: type
                mapping:
                  document: '#/components/schemas/DocumentBlock'
                  image: '#/components/schemas/ImageBlock'
                  text: '#/components/schemas/TextBlock'
                  tool_reference: '#/components/schemas/ToolReferenceBlock'
            type: array
          - type: string
          - type: 'null'
          title: Content
        is_error:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Is Error
      type: object
      required:
      - type
      - tool_use_id
      title: ToolResultBlock
    ToolUseBlock:
      properties:
        type:
          type: string
          const: tool_use
          title: Type
        id:
          type: string
          title: Id
        name:
          type: string
          title: Name
        input:
          additionalProperties: true
          type: object
          title: Input
      type: object
      required:
      - type
      - id
      - name
      - input
      title: ToolUseBlock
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
    Turn:
      properties:
        role:
          type: string
          enum:
          - user
          - assistant
          - system
          title: Role
        content:
          anyOf:
          - items:
              oneOf:
              - $ref: '#/components/schemas/TextBlock'
              - $ref: '#/components/schemas/ImageBlock'
              - $ref: '#/components/schemas/DocumentBlock'
              - $ref: '#/components/schemas/ToolReferenceBlock'
              - $ref: '#/components/schemas/ToolUseBlock'
              - $ref: '#/components/schemas/ToolResultBlock'
              - $ref: '#/components/schemas/ThinkingBlock'
              discriminator:
                propertyName: type
                mapping:
                  document: '#/components/schemas/DocumentBlock'
                  image: '#/components/schemas/ImageBlock'
                  redacted_thinking: '#/components/schemas/ThinkingBlock'
                  text: '#/components/schemas/TextBlock'
                  thinking: '#/components/schemas/ThinkingBlock'
                  tool_reference: '#/components/schemas/ToolReferenceBlock'
                  tool_result: '#/components/schemas/ToolResultBlock'
                  tool_use: '#/components/schemas/ToolUseBlock'
            type: array
          - type: string
          title: Content
      type: object
      required:
      - role
      - content
      title: Turn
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
