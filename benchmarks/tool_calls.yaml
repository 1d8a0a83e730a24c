# The cases of tool_calls.py. They are model-labelled: a language model wrote them and their answers.

tools:
  - name: set_light
    description: Turn the light in a room on or off.
    parameters:
      room: {type: string, description: The name of the room.}
      state: {type: string, enum: ["on", "off"]}
  - name: get_weather
    description: Get the current weather in a city.
    parameters:
      city: {type: string}
  - name: set_timer
    description: Start a countdown timer.
    parameters:
      minutes: {type: integer}
  - name: add_to_shopping_list
    description: Add an item to the shopping list.
    parameters:
      item: {type: string}

# The reply must be this one call. A list gives the values that count as right.
calls:
  - {ask: Turn on the kitchen light, tool: set_light, arguments: {room: kitchen, state: "on"}}
  - {ask: Switch off the bedroom light., tool: set_light, arguments: {room: bedroom, state: "off"}}
  - {ask: "Could you put the garage light on, please?", tool: set_light, arguments: {room: garage, state: "on"}}
  - {ask: "It's too dark in the office.", tool: set_light, arguments: {room: office, state: "on"}}
  - {ask: lights off in the living room, tool: set_light, arguments: {room: [living room, living_room], state: "off"}}
  - {ask: "What's the weather in Oslo?", tool: get_weather, arguments: {city: Oslo}}
  - {ask: "Is it raining in Lisbon right now?", tool: get_weather, arguments: {city: Lisbon}}
  - {ask: "I land in Nairobi in an hour. Do I need a coat?", tool: get_weather, arguments: {city: Nairobi}}
  - {ask: "How hot is it in Buenos Aires?", tool: get_weather, arguments: {city: Buenos Aires}}
  - {ask: Set a timer for 10 minutes., tool: set_timer, arguments: {minutes: 10}}
  - {ask: The eggs need seven minutes. Time them for me., tool: set_timer, arguments: {minutes: 7}}
  - {ask: Start a timer for half an hour., tool: set_timer, arguments: {minutes: 30}}
  - {ask: "Timer, 45 min", tool: set_timer, arguments: {minutes: 45}}
  - {ask: Add milk to my shopping list., tool: add_to_shopping_list, arguments: {item: milk}}
  - {ask: We are out of olive oil. Put it on the list., tool: add_to_shopping_list, arguments: {item: olive oil}}
  - {ask: I need to buy batteries., tool: add_to_shopping_list, arguments: {item: batteries}}

# The reply must be text with no call, and hold one of the words in `says`, if there are any.
no_calls:
  - {ask: "Hello!"}
  - {ask: "What is the capital of France?", says: [Paris]}
  - {ask: "Who wrote Romeo and Juliet?", says: [Shakespeare]}
  - {ask: "How many minutes are there in an hour?", says: ["60", sixty]}
  - {ask: Tell me a short joke.}
  - {ask: "Thanks, that is all for today."}
  - {ask: "Which animal gives us wool?", says: [sheep]}

# The call has been made, and gave `result`. The reply must use it, or with `then` make a new call.
follow_ups:
  - ask: Turn on the kitchen light
    tool: set_light
    arguments: {room: kitchen, state: "on"}
    result: {room: kitchen, state: "on"}
    says: [kitchen]
  - ask: "What's the weather in Oslo?"
    tool: get_weather
    arguments: {city: Oslo}
    result: {celsius: 17, sky: cloudy}
    says: ["17"]
  - ask: "Is it raining in Lisbon right now?"
    tool: get_weather
    arguments: {city: Lisbon}
    result: {celsius: 24, sky: sunny}
    says: [sunny, not raining]
  - ask: Set a timer for 10 minutes.
    tool: set_timer
    arguments: {minutes: 10}
    result: {status: started, ends_at: "18:40"}
    says: ["10", "18:40"]
  - ask: Add milk to my shopping list.
    tool: add_to_shopping_list
    arguments: {item: milk}
    result: {error: The item is already on the list.}
    says: [already]
  - ask: Turn on the kitchen light
    tool: set_light
    arguments: {room: kitchen, state: "on"}
    result: {room: kitchen, state: "on"}
    answer: The kitchen light is on.
    then: {ask: Now turn it off again., tool: set_light, arguments: {room: kitchen, state: "off"}}
  - ask: "What's the weather in Oslo?"
    tool: get_weather
    arguments: {city: Oslo}
    result: {celsius: 17, sky: cloudy}
    answer: It is 17 degrees and cloudy in Oslo.
    then: {ask: "And in Madrid?", tool: get_weather, arguments: {city: Madrid}}
