<!DOCTYPE qgis>
<qgis version="3.22.0" styleCategories="Symbology|Labeling|Fields|Forms" labelsEnabled="{{ 1 if label else 0 }}">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      {% for rule, _, _, text in rules %}
      <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" filter="{{ rule }}" label="{{ text }}"/>
      {% endfor %}
    </rules>
    <symbols>
      {% for _, colour, alpha, _ in rules %}
      <symbol type="fill" name="{{ loop.index0 }}" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="{{ colour }},{{ alpha }}"/>
            <Option name="outline_color" type="QString" value="{{ colour }},255"/>
            <Option name="outline_style" type="QString" value="{{ 'solid' if outline else 'no' }}"/>
            <Option name="outline_width" type="QString" value="{{ outline }}"/>
          </Option>
        </layer>
      </symbol>
      {% endfor %}
    </symbols>
  </renderer-v2>
  {% if label %}
  <labeling type="simple">
    <settings>
      <text-style fieldName="{{ label }}" isExpression="1" fontSize="9" fontWeight="75" textColor="20,20,20,255">
        <text-buffer bufferDraw="1" bufferSize="0.6" bufferColor="255,255,255,255" bufferOpacity="0.8"/>
      </text-style>
      <placement placement="8" dist="1"/>
    </settings>
  </labeling>
  {% endif %}
  <fieldConfiguration>
    {% for field, values in choices.items() %}
    <field name="{{ field }}">
      <editWidget type="ValueMap">
        <config><Option type="Map"><Option name="map" type="List">
          {% for value in values %}
          <Option type="Map"><Option name="{{ value }}" type="QString" value="{{ value }}"/></Option>
          {% endfor %}
        </Option></Option></config>
      </editWidget>
    </field>
    {% endfor %}
  </fieldConfiguration>
</qgis>
