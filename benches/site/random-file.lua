-- For wrk: asks for one of the files /0, /1 and so on at random. Its argument is their number.

local requests = {}

function init(arguments)
    for number = 1, tonumber(arguments[1]) do
        requests[number] = wrk.format("GET", "/" .. (number - 1))
    end
end

function request()
    return requests[math.random(#requests)]
end
